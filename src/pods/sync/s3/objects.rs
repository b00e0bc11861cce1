//! Downloads the objects that the current tree lacks, and links a new tree together from both.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    path::Path,
    sync::{Mutex, OnceLock},
};

use super::{
    bucket::Bucket,
    listing::{Entry, Listing},
};
use crate::{
    host::{dir::Dir, error::IoContext},
    pods::{
        error::Result,
        sync::{job::Job, limits::Tally},
    },
    work::tasks::locked,
};

/// In the state directory: a revision, and then the stamp of each object in that revision, one a line.
const STAMPS: &str = "objects1";
const DOWNLOADS_AT_ONCE: usize = 16;

/// The objects that are on disk.
pub struct Objects<'a> {
    job: &'a Job,
    /// The current tree, if `STAMPS` describes it.
    current: Option<&'a Dir>,
    /// The stamps of the objects in `current`.
    published: HashSet<String>,
    /// Holds each downloaded object under its stamp. It outlasts a sync that fails.
    downloads: Dir,
}

impl<'a> Objects<'a> {
    pub fn open(job: &'a Job) -> Result<Self> {
        let noted = fs::read_to_string(job.writer.state.entry(STAMPS)).unwrap_or_default();
        let current = job.current.as_ref().filter(|current| noted.lines().next() == Some(&current.version.revision));
        let published = noted.lines().filter(|_| current.is_some()).map(String::from).collect();
        let downloads = job.writer.partial_downloads(&job.source)?;
        Ok(Self { job, current: current.map(|current| &current.tree), published, downloads })
    }

    /// Downloads the listed objects that are not on disk, and removes earlier downloads that are no longer listed.
    pub fn download_missing(&self, bucket: &Bucket, listing: &Listing) -> Result<()> {
        let wanted = listing.entries.iter().filter(|entry| !entry.is_folder && !self.published.contains(&entry.stamp));
        let mut missing: HashSet<&str> = wanted.clone().map(|entry| entry.stamp.as_str()).collect();
        let mut remove_outdated = || {
            for found in self.downloads.entries()? {
                let name = found?.file_name();
                if !missing.remove(name.to_string_lossy().as_ref()) {
                    fs::remove_file(self.downloads.entry(name))?;
                }
            }
            io::Result::Ok(())
        };
        remove_outdated().doing("remove outdated objects")?;
        let queue = Mutex::new(wanted.filter(|entry| missing.contains(entry.stamp.as_str())));
        let failure = OnceLock::new();
        let work = || {
            while let Some(entry) = { locked(&queue).next() }.filter(|_| failure.get().is_none()) {
                if let Err(error) = self.download(bucket, entry) {
                    failure.get_or_init(|| error);
                }
            }
        };
        std::thread::scope(|scope| (0..DOWNLOADS_AT_ONCE.min(missing.len())).for_each(|_| drop(scope.spawn(work))));
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Links every listed object into the new tree, and records their stamps for the next sync.
    pub fn build_tree(&self, listing: &Listing) -> Result<()> {
        let mut builder = self.job.builder();
        for entry @ Entry { object, stamp, path, .. } in &listing.entries {
            let stored = match self.current.filter(|_| self.published.contains(stamp)) {
                _ if entry.is_folder => builder.directory(path),
                Some(current) => builder.hard_link(path, Some(current), path),
                None => builder.hard_link(path, Some(&self.downloads), Path::new(stamp)),
            };
            stored.doing(format_args!("store the object {:?}", object.key))?;
        }
        let stamps: Vec<&str> = listing.entries.iter().map(|entry| entry.stamp.as_str()).collect();
        fs::write(self.job.writer.state.entry(STAMPS), format!("{}\n{}", listing.revision, stamps.join("\n")))
            .doing("note the objects")?;
        Ok(())
    }

    /// Downloads one object, which appears in `downloads` only once it is complete.
    fn download(&self, bucket: &Bucket, Entry { object, stamp, .. }: &Entry) -> Result<()> {
        let save = |from: &mut dyn Read, name: &str| {
            let draft = self.downloads.entry(format!("{stamp}.{name}"));
            Tally::new(self.job.limits).copy(from, &mut File::create(&draft)?).map(|size| (draft, size))
        };
        bucket.download(object, |mut body, compression| {
            let (mut draft, mut size) = save(&mut body, "sent")?;
            // An object that was uploaded compressed has the listed size, and stays as it is stored.
            if let Some(compression) = compression.filter(|_| size != object.size) {
                let mut plain = compression.undo(File::open(&draft)?)?;
                let sent = draft;
                (draft, size) = save(&mut plain, "plain")?;
                drop(plain);
                fs::remove_file(sent)?;
            }
            if size == object.size {
                fs::rename(draft, self.downloads.entry(stamp))
            } else {
                Err(io::Error::other("it is not the size that was listed"))
            }
        })
    }
}

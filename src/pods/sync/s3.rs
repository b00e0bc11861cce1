//! A folder of a bucket, or one object. Only objects that have changed are downloaded. It blocks.
//!
//! S3 has no snapshots. A tree is built only from a listing that was the same before and after its downloads.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use http::{Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use ureq::Body;

use super::{
    Job, MOST_PASSES,
    atomic_writer::Version,
    builder::{Tally, normal_form},
    compression::{Compression, text_of},
    sigv4::{Request, escape},
    web::Client,
};
use crate::{
    host::{dir::Dir, error::IoContext},
    model::{id::digest, source::S3},
    pods::error::{PodError, Result},
};

const MAX_PAGE_BYTES: u64 = 16 << 20;
/// In the state directory: a revision, and then the stamp of each object in it.
const STAMPS: &str = "objects1";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Object>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    e_tag: String,
    size: u64,
}

impl Object {
    fn stamp(&self) -> String {
        digest(&[&self.key, &self.e_tag, &self.size.to_string()])
    }
}

struct Listing {
    entries: Vec<Entry>,
    revision: String,
}

struct Entry {
    object: Object,
    stamp: String,
    /// In the tree.
    path: PathBuf,
}

impl Entry {
    fn is_folder(&self) -> bool {
        self.object.key.ends_with('/')
    }
}

struct Bucket<'a> {
    source: &'a S3,
    client: Client<'a>,
    job: &'a Job,
}

pub fn fetch(source: &S3, job: &Job) -> Result<Version> {
    let bucket = Bucket { source, client: Client::new(source.endpoint.ca_certificate.as_deref(), job)?, job };
    let mut listing = bucket.listing()?;
    if let Some(current) = job.current_at(&listing.revision) {
        return Ok(current);
    }
    let noted = fs::read_to_string(job.shelf.state.entry(STAMPS)).unwrap_or_default();
    let current = job.current.as_ref().filter(|current| noted.lines().next() == Some(&current.version.revision));
    let published: HashSet<&str> = noted.lines().filter(|_| current.is_some()).collect();
    let downloads = job.work.child_or_create("objects", 0o700).doing("make a directory for the objects")?;
    for _ in 0..MOST_PASSES {
        let wanted = listing.entries.iter().filter(|entry| !entry.is_folder() && !published.contains(&*entry.stamp));
        let downloaded = bucket.download_all(&wanted.collect::<Vec<_>>(), &downloads);
        let again = match bucket.listing() {
            Ok(again) => again,
            Err(error) => return downloaded.and(Err(error)),
        };
        // A download also fails if its object has been replaced or deleted, which the next pass puts right.
        if again.revision != listing.revision {
            listing = again;
            continue;
        }
        downloaded?;
        let mut builder = job.builder();
        for entry @ Entry { object, stamp, path } in &listing.entries {
            let stored = match current.filter(|_| published.contains(stamp.as_str())) {
                _ if entry.is_folder() => builder.directory(path),
                Some(current) => builder.hard_link(path, Some(&current.tree), path),
                None => builder.hard_link(path, Some(&downloads), Path::new(stamp)),
            };
            stored.doing(format_args!("store the object {:?}", object.key))?;
        }
        let stamps: Vec<&str> = listing.entries.iter().map(|entry| entry.stamp.as_str()).collect();
        fs::write(job.shelf.state.entry(STAMPS), format!("{}\n{}", listing.revision, stamps.join("\n")))
            .doing("note the objects")?;
        return Ok(Version::at(listing.revision));
    }
    let problem = format!("its objects changed during each of {MOST_PASSES} passes; sync when no upload is running");
    Err(PodError::fetch(bucket.name_of(&source.path), problem))
}

impl Bucket<'_> {
    /// Fails if a tree cannot hold every object's bytes.
    fn listing(&self) -> Result<Listing> {
        let (objects, prefix) = self.find()?;
        let mut entries = Vec::new();
        for object in objects {
            let name = Path::new(object.key.strip_prefix(prefix.as_str()).unwrap_or(&object.key));
            let path = if name == Path::new("/") { Ok(PathBuf::new()) } else { normal_form(name) };
            let path = path.doing(format_args!("store the object {:?}", object.key))?;
            entries.push(Entry { stamp: object.stamp(), object, path });
        }
        let mut keys = HashMap::new();
        for entry @ Entry { object: Object { key, size, .. }, path, .. } in &entries {
            if entry.is_folder() {
                if *size > 0 {
                    return Err(PodError::fetch(self.name_of(key), "it has contents, but no file's name can end in /"));
                }
            } else if let Some(other) = keys.insert(path, key) {
                let problem = format!("the keys {other:?} and {key:?} would be the same file; rename one of them");
                return Err(PodError::fetch(self.name_of(&prefix), problem));
            }
        }
        let revision = digest(&entries.iter().map(|entry| entry.stamp.as_str()).collect::<Vec<_>>());
        Ok(Listing { entries, revision })
    }

    /// The objects, and the part of their keys that is not part of their paths.
    fn find(&self) -> Result<(Vec<Object>, String)> {
        let path = &self.source.path;
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        let objects = self.list(&folder)?;
        if !objects.is_empty() {
            return Ok((objects, folder));
        }
        // An empty listing is far more often a wrong path than a wish to publish nothing.
        let missing = || PodError::fetch(self.name_of(path), "there is no object there; check the path");
        let object =
            self.page(path, None)?.contents.into_iter().find(|object| object.key == *path).ok_or_else(missing)?;
        Ok((vec![object], path.rsplit_once('/').map(|(folder, _)| format!("{folder}/")).unwrap_or_default()))
    }

    fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let (mut objects, mut token, mut tally) = (Vec::new(), None, Tally::new(self.job.limits));
        loop {
            let page = self.page(prefix, token.as_deref())?;
            for object in page.contents {
                let counted = tally.add_entry(Path::new(&object.key)).and_then(|()| tally.add_bytes(object.size));
                counted.doing(format_args!("accept {}", self.name_of(prefix)))?;
                objects.push(object);
            }
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            match (page.is_truncated, &token) {
                (false, _) => return Ok(objects),
                (true, None) => return Err(PodError::fetch(self.name_of(prefix), "its listing is cut short")),
                (true, Some(_)) => {}
            }
        }
    }

    fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        let resume = token.map(|token| format!("continuation-token={}&", escape(token))).unwrap_or_default();
        let response = self.get("", &format!("{resume}list-type=2&prefix={}", escape(prefix)), None)?;
        let text = text_of(response, MAX_PAGE_BYTES).map_err(|error| PodError::fetch(self.name_of(prefix), error))?;
        quick_xml::de::from_str(&text)
            .map_err(|_| PodError::fetch(self.name_of(prefix), "the answer is not a listing; check endpointUrl"))
    }

    /// Leaves these objects in `downloads` under their stamps, and nothing else. Those of an earlier pass are kept.
    fn download_all(&self, wanted: &[&Entry], downloads: &Dir) -> Result<()> {
        let mut missing: HashSet<&str> = wanted.iter().map(|entry| entry.stamp.as_str()).collect();
        let mut remove_outdated = || {
            for found in downloads.entries()? {
                let name = found?.file_name();
                if !missing.remove(&*name.to_string_lossy()) {
                    fs::remove_file(downloads.entry(name))?;
                }
            }
            io::Result::Ok(())
        };
        remove_outdated().doing("remove outdated objects")?;
        let mut left = wanted.iter().filter(|entry| missing.contains(entry.stamp.as_str()));
        left.try_for_each(|entry| self.download(&entry.object, &downloads.entry(&entry.stamp)))
    }

    /// Fails if the object has changed since it was listed. Only a whole object gets the name `to`.
    fn download(&self, object: &Object, to: &Path) -> Result<()> {
        let response = self.get(&object.key, "", Some(("if-match".into(), object.e_tag.clone())))?;
        let (compression, limits) = (Compression::of(response.headers()), self.job.limits);
        let store = || {
            let mut draft = self.job.work.entry("object");
            let mut size = Tally::new(limits).copy(response.into_body().into_reader(), &mut File::create(&draft)?)?;
            // An object that was uploaded compressed has the listed size, and stays as it is stored.
            if let Some(compression) = compression.filter(|_| size != object.size) {
                let plain = compression.undo(File::open(&draft)?)?;
                draft = self.job.work.entry("uncompressed");
                size = Tally::new(limits).copy(plain, &mut File::create(&draft)?)?;
            }
            if size == object.size {
                fs::rename(draft, to)
            } else {
                Err(io::Error::other("it is not the size that was listed"))
            }
        };
        Ok(store().doing(format_args!("download {}", self.name_of(&object.key)))?)
    }

    fn get(&self, key: &str, query: &str, condition: Option<(String, String)>) -> Result<Response<Body>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Refusal {
            code: String,
        }
        let S3 { endpoint, bucket, region, keys, .. } = self.source;
        let (host, time) = (endpoint.url.authority(), Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string());
        let escaped = key.split('/').map(escape).collect::<Vec<_>>().join("/");
        let path = format!("{}/{bucket}/{escaped}", endpoint.url.path.trim_end_matches('/'));
        let request = Request { host: &host, path: &path, query, region, time: &time };
        let signed = keys.iter().flat_map(|(access, secret)| request.headers(access, secret));
        let url = format!("{}://{host}{path}{}{query}", endpoint.url.scheme, if query.is_empty() { "" } else { "?" });
        let response = self.client.send(&self.name_of(key), &url, &signed.chain(condition).collect(), None)?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }
        let text = text_of(response, MAX_PAGE_BYTES).unwrap_or_default();
        let code = quick_xml::de::from_str::<Refusal>(&text)
            .map(|refusal| format!(" ({:?})", refusal.code))
            .unwrap_or_default();
        Err(PodError::fetch(self.name_of(key), format!("the server answered {status}{code}")))
    }

    fn name_of(&self, key: &str) -> String {
        format!("s3://{}/{}", self.source.bucket, key.escape_debug())
    }
}

//! A pool of sparse files on loop devices. A volume is `<id>.img`, and its label `<id>.json`.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Label, Pool, Residue, Stored, Survey, capacity, label::check_owner};
use crate::{
    host::{
        device::{Device, IMAGE_EXTENSION},
        document::{self, Document},
        loop_device,
    },
    model::{
        config::PoolConfig,
        error::{Error, IoContext, Result, if_exists},
        id::{VolumeId, random_token},
        node::Space,
        size::Bytes,
    },
    work::blocking,
};

const UNIT: Bytes = Bytes(4096);
/// The filesystem's free space moves all the time. Coarse steps keep an idle node from reporting it.
const FREE_SPACE_STEP: Bytes = Bytes::mib(16);

const IDENTITY_FILE: &str = ".cistern-pool";

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
}

impl Document for Identity {
    const VERSION: u32 = 1;
}

#[derive(Clone)]
pub struct FilePool(Arc<Files>);

struct Files {
    config: PoolConfig,
    directory: PathBuf,
    capacity: Option<Bytes>,
    installation: String,
}

impl FilePool {
    pub fn new(config: PoolConfig, directory: PathBuf, capacity: Option<Bytes>, installation: &str) -> Self {
        Self(Arc::new(Files { config, directory, capacity, installation: installation.into() }))
    }

    /// Done once, at start: later, a missing directory means that something is wrong.
    pub fn create_directory(&self) -> Result<()> {
        let directory = &self.0.directory;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)
            .doing(format_args!("create {}", directory.display()))
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let files = self.0.clone();
        blocking(move || work(&files)).await
    }
}

#[async_trait]
impl Pool for FilePool {
    async fn survey(&self, volume: Option<&VolumeId>) -> Result<Survey> {
        let volume = volume.cloned();
        self.with_files(move |files| {
            loop_device::LOSETUP.locate()?;
            let available = files.available().doing(format_args!("measure {}", files.directory.display()))?;
            let volume = volume.map(|id| files.find(&id)).transpose()?.flatten();
            Ok(Survey {
                identity: files.identity()?,
                space: Space::new(available, UNIT),
                problem: None,
                residue: Residue::None,
                volume,
            })
        })
        .await
    }

    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()> {
        let label = label.clone();
        self.with_files(move |files| {
            let image = files.image(&label.volume_id);
            document::write(&files.label(&label.volume_id), &label)?;
            match create_sparse(&image, size) {
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(Error::invalid(
                    "size",
                    format!("the filesystem of {} cannot hold a file of {size}", files.directory.display()),
                )),
                created => created.doing(format_args!("create {}", image.display())),
            }
        })
        .await
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        let wanted = id.clone();
        let attached = self.with_files(move |files| {
            files.find(&wanted)?.ok_or_else(|| Error::NoSuchVolume(files.image(&wanted).display().to_string()))?;
            Device::find(&wanted)
        });
        match attached.await? {
            Some(device) => Ok(device),
            None => loop_device::attach(&self.0.image(id)).await,
        }
    }

    async fn remove(&self, id: &VolumeId) -> Result<bool> {
        let id = id.clone();
        self.with_files(move |files| {
            let existed = files.find(&id)?.is_some();
            let image = files.image(&id);
            for file in [draft_of(&image), image] {
                if_exists(fs::remove_file(&file)).doing(format_args!("remove {}", file.display()))?;
            }
            // The label goes last, so that no image is ever without one.
            document::remove::<Label>(&files.label(&id)).map(|()| existed)
        })
        .await
    }
}

impl Files {
    fn image(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.{IMAGE_EXTENSION}"))
    }

    fn label(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }

    fn identity(&self) -> Result<String> {
        let path = self.directory.join(IDENTITY_FILE);
        if let Some(Identity { id }) = document::read(&path)? {
            return Ok(id);
        }
        let identity = Identity { id: random_token() };
        document::write(&path, &identity).map(|()| identity.id)
    }

    fn find(&self, id: &VolumeId) -> Result<Option<Stored>> {
        let image = self.image(id);
        let Some(file) = if_exists(image.symlink_metadata()).doing(format_args!("look at {}", image.display()))? else {
            return Ok(None);
        };
        let label = document::read::<Label>(&self.label(id))?;
        check_owner(
            &image.display().to_string(),
            label.as_ref().map(|label| label.installation.as_str()),
            &self.installation,
        )?;
        Ok(label.map(|label| Stored { size: Bytes(file.len()), nonce: label.nonce }))
    }

    /// The configured capacity, or what the filesystem can really give if that is less.
    fn available(&self) -> io::Result<Bytes> {
        let (mut promised, mut written) = (Bytes(0), Bytes(0));
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == IMAGE_EXTENSION)
                && let Some(file) = if_exists(entry.metadata())?
            {
                promised = promised.plus(Bytes(file.len()));
                written = written.plus(Bytes(file.blocks() * 512));
            }
        }
        let filesystem = nix::sys::statvfs::statvfs(&self.directory)?;
        let free = Bytes(filesystem.blocks_available().saturating_mul(filesystem.fragment_size()));
        let physical = free.plus(written).round_down(FREE_SPACE_STEP).min(self.capacity.unwrap_or(Bytes::MAX));
        Ok(capacity::unpromised(&self.config, physical, promised))
    }
}

fn draft_of(image: &Path) -> PathBuf {
    image.with_extension("draft")
}

/// The image gets its name only once it has its size.
fn create_sparse(image: &Path, size: Bytes) -> io::Result<()> {
    let draft = draft_of(image);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.set_len(size.0)?;
    file.sync_all()?;
    fs::rename(&draft, image)?;
    image.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

//! A pool of sparse files on loop devices. A volume is `<id>.img`, and its label `<id>.json`.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    capacity::{self, FREE_SPACE_STEP, Images},
    copy::{CopyMethod, CopyRequest},
    error::{Result, StorageError},
    label_file::labels_in,
    pool::Pool,
    pool_status::{LabelledVolume, PoolStatus, Pressure, StoredVolume},
    stack::{
        DeviceStack,
        layer::{IMAGE_EXTENSION, Layer},
    },
};
use crate::{
    host::{
        copy,
        device::Device,
        document::{self, Document},
        error::{IoContext, if_exists},
        loop_device, mount_table, stable_pages,
    },
    model::{
        capability::Content,
        claim::Tenure,
        config::{Backing, PoolConfig},
        error::ModelError,
        id::{VolumeId, random_token},
        label::{Label, Stamp, check_owner},
        node::{Fullness, Space},
        size::Bytes,
    },
    work::{
        crash,
        stop::Stop,
        tasks::{blocking, locked},
    },
};

const UNIT: Bytes = Bytes(4096);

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
    config: Mutex<PoolConfig>,
    directory: PathBuf,
    installation: String,
    in_pod: bool,
}

struct Room {
    available: Bytes,
    fullness: Fullness,
    problem: Option<String>,
}

impl FilePool {
    pub fn new(config: PoolConfig, directory: PathBuf, installation: &str, in_pod: bool) -> Self {
        Self(Arc::new(Files { config: config.into(), directory, installation: installation.into(), in_pod }))
    }

    /// Creates the pool's directory. Called only at start, since later a missing directory means that
    /// something is wrong.
    pub fn create_directory(&self) -> Result<()> {
        let directory = &self.0.directory;
        Ok(fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)
            .doing(format_args!("create {}", directory.display()))?)
    }

    /// Describes, for `cistern doctor`, what the agent would find or create. Changes nothing. Blocks.
    pub fn examine(&self) -> Result<String> {
        let (files, directory) = (&self.0, self.0.directory.as_path());
        let existing = directory.ancestors().find(|dir| dir.exists()).unwrap_or(directory);
        files.check_outlives_pod(existing)?;
        let stats = nix::sys::statvfs::statvfs(existing)
            .map_err(|error| files.unusable(format!("{}: {error}", existing.display())))?;
        if !existing.is_dir() || stats.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY) {
            let problem =
                format!("{} is not a directory that can be written to; choose another path", existing.display());
            return Err(files.unusable(problem));
        }
        let free = Bytes(stats.blocks_available().saturating_mul(stats.fragment_size()));
        Ok(format!("the filesystem of {} has {} free", directory.display(), free.roughly()))
    }

    async fn relabel(&self, id: VolumeId, change: impl FnOnce(Label) -> Label + Send + 'static) -> Result<()> {
        self.with_files(move |files| {
            files.existing(&id)?;
            let label = document::read::<Label>(&files.label(&id))?;
            label.map_or(Ok(()), |label| document::write(&files.label(&id), &change(label)).map_err(StorageError::from))
        })
        .await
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
    async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        let volume = volume.cloned();
        self.with_files(move |files| {
            loop_device::LOSETUP.locate()?;
            files.check_outlives_pod(&files.directory)?;
            let Room { available, fullness, problem } =
                files.room().doing(format_args!("measure {}", files.directory.display()))?;
            let volume = volume.map(|id| files.find(&id)).transpose()?.flatten();
            Ok(PoolStatus {
                identity: files.identity()?,
                space: Space::new(available, UNIT),
                fullness,
                problem,
                lacks_a_disk: false,
                pressure: Pressure::Low,
                has_residue: false,
                room_beside: None,
                volume,
            })
        })
        .await
    }

    async fn is_unchanged_since(&self, earlier: &PoolStatus) -> bool {
        self.with_files(Files::identity).await.is_ok_and(|identity| identity == earlier.identity)
    }

    fn reconfigure(&self, config: &PoolConfig) {
        locked(&self.0.config).clone_from(config);
    }

    async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
        let id = id.clone();
        self.with_files(move |files| files.find(&id)).await
    }

    async fn inventory(&self) -> Result<Vec<LabelledVolume>> {
        self.with_files(|files| {
            let mut found = Vec::new();
            for (path, label) in labels_in(&files.directory, &files.installation)? {
                if path == files.label(label.id()) {
                    found.push(LabelledVolume { size: files.find(label.id())?.map(|stored| stored.size), label });
                }
            }
            Ok(found)
        })
        .await
    }

    async fn intact(&self) -> Result<Vec<VolumeId>> {
        Ok(self
            .inventory()
            .await?
            .into_iter()
            .filter_map(|found| found.size.map(|_| found.label.identity.volume_id))
            .collect())
    }

    async fn set_tenure(&self, id: &VolumeId, tenure: Tenure) -> Result<()> {
        self.relabel(id.clone(), move |label| Label { tenure, ..label }).await
    }

    async fn stamp(&self, id: &VolumeId, stamp: Stamp) -> Result<()> {
        self.relabel(id.clone(), move |label| label.stamped(stamp)).await
    }

    async fn set_unfinished(&self, id: &VolumeId, unfinished: bool) -> Result<()> {
        self.relabel(id.clone(), move |label| Label { unfinished, used: label.used && !unfinished, ..label }).await
    }

    async fn locate(&self, id: &VolumeId) -> Result<PathBuf> {
        let id = id.clone();
        self.with_files(move |files| files.existing(&id).map(|_| files.image(&id))).await
    }

    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()> {
        let label = label.clone();
        self.with_files(move |files| match files.find(label.id())? {
            Some(_) => Err(ModelError::wrong_use(label.id(), "its image exists already").into()),
            None => files.create(&label, size, |_| Ok(())),
        })
        .await
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        let wanted = id.clone();
        let attached = self.with_files(move |files| {
            files.existing(&wanted)?;
            DeviceStack::find(&wanted)
        });
        match attached.await? {
            Some(stack) => Ok(stack.raw().clone()),
            None => loop_device::attach(&self.0.image(id)).await.map_err(StorageError::from),
        }
    }

    async fn grow(&self, id: &VolumeId, size: Bytes, _: Content, _: &Stop) -> Result<()> {
        let id = id.clone();
        self.with_files(move |files| {
            if files.existing(&id)?.size >= size {
                return Ok(());
            }
            let image = File::options().write(true).open(files.image(&id));
            match image.and_then(|image| image.set_len(size.0).and_then(|()| image.sync_all())) {
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    Err(ModelError::CannotGrow { volume: id.to_string(), problem: files.too_large(size) }.into())
                }
                grown => grown
                    .inspect(|()| crash::point("growing the image"))
                    .doing(format_args!("grow {id}"))
                    .map_err(StorageError::from),
            }
        })
        .await
    }

    fn copying(&self, _apart: bool) -> CopyMethod {
        CopyMethod::WholeFile
    }

    async fn snapshot(&self, request: &CopyRequest) -> Result<()> {
        let CopyRequest { source, label, size, live, split, stop, .. } = request.clone();
        self.with_files(move |files| {
            files.existing(&source)?;
            files.create(&label, size, |target| {
                let action = format!("copy {source}");
                let original = File::open(files.image(&source)).doing(&action)?;
                if !split && copy::reflink(&original, target).doing(&action)? {
                    return Ok(());
                }
                if live {
                    let problem =
                        "the copy has no reflinks to use, so a block volume can be copied only while no pod has it";
                    return Err(ModelError::wrong_use(&source, problem).into());
                }
                copy::file(&original, target, &stop).doing(action).map_err(StorageError::from)
            })
        })
        .await
    }

    async fn remove(&self, id: &VolumeId, _: &Stop) -> Result<bool> {
        let id = id.clone();
        self.with_files(move |files| {
            let existed = files.find(&id)?.is_some();
            let image = files.image(&id);
            for file in [draft_of(&image), image] {
                if_exists(fs::remove_file(&file)).doing(format_args!("remove {}", file.display()))?;
            }
            crash::point("removing the image");
            // The label goes last, so that no image is ever without one.
            document::remove::<Label>(&files.label(&id)).map(|()| existed).map_err(StorageError::from)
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

    fn existing(&self, id: &VolumeId) -> Result<StoredVolume> {
        Ok(self.find(id)?.ok_or_else(|| ModelError::NoSuchVolume(self.image(id).display().to_string()))?)
    }

    /// Writes the label, and then the image. The image gets its name only once it has its contents and its size.
    fn create(&self, label: &Label, size: Bytes, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let image = self.image(label.id());
        let (draft, action) = (draft_of(&image), format!("create {}", image.display()));
        document::write(&self.label(label.id()), label)?;
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft).doing(&action)?;
        write(&file)?;
        crash::point("writing the image");
        match file.set_len(size.0) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(ModelError::invalid("size", self.too_large(size)).into());
            }
            sized => sized.doing(&action)?,
        }
        Ok(file
            .sync_all()
            .and_then(|()| fs::rename(&draft, &image))
            .and_then(|()| File::open(&self.directory)?.sync_all())
            .inspect(|()| crash::point("naming the image"))
            .doing(action)?)
    }

    /// Fails if the directory would be in the container's own filesystem, as when a new config reaches a pod that lacks
    /// the hostPath. `existing` is the directory, or its nearest ancestor that exists.
    fn check_outlives_pod(&self, existing: &Path) -> Result<()> {
        if !self.in_pod || !mount_table::is_on_root_mount(existing)? {
            return Ok(());
        }
        let problem = format!(
            "{} is in the container, and would go with it; the pod needs a hostPath there",
            self.directory.display()
        );
        Err(self.unusable(problem))
    }

    fn unusable(&self, problem: String) -> StorageError {
        StorageError::PoolUnusable { pool: locked(&self.config).name.clone(), problem }
    }

    fn too_large(&self, size: Bytes) -> String {
        format!("the filesystem of {} cannot hold a file of {size}", self.directory.display())
    }

    fn identity(&self) -> Result<String> {
        let path = self.directory.join(IDENTITY_FILE);
        if let Some(Identity { id }) = document::read(&path)? {
            return Ok(id);
        }
        let identity = Identity { id: random_token() };
        Ok(document::write(&path, &identity).map(|()| identity.id)?)
    }

    fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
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
        let size = Bytes(file.len());
        Ok(label.map(|Label { nonce, unfinished, used, reopened_at, .. }| StoredVolume {
            size,
            nonce,
            unfinished,
            used,
            reopened_at,
        }))
    }

    /// Measures the pool against its configured capacity, or what the filesystem can really give if that is less.
    fn room(&self) -> io::Result<Room> {
        let Images { promised, written } = Images::measure(&self.directory)?;
        let free = capacity::free_space(&self.directory)?;
        let config = locked(&self.config).clone();
        let capacity = if let Backing::File { capacity, .. } = config.backing { capacity } else { None };
        let physical = capacity::usable(free.plus(written)).min(capacity.unwrap_or(Bytes::MAX));
        let problem =
            (free < FREE_SPACE_STEP).then(|| format!("the filesystem of {} is full", self.directory.display()));
        let fullness = Fullness { size: physical, data_percent: written.percent_of(physical), metadata_percent: None };
        Ok(Room { available: capacity::unpromised(&config, physical, promised), fullness, problem })
    }
}

fn draft_of(image: &Path) -> PathBuf {
    image.with_extension("draft")
}

/// Turns direct I/O off for the attached images of `directory`, if its storage needs stable pages.
pub async fn end_unsafe_direct_io(directory: PathBuf) -> Result<()> {
    let attached = blocking::<_, StorageError>(move || {
        if !stable_pages::are_needed(&directory).doing(format_args!("look at {}", directory.display()))? {
            return Ok(Vec::new());
        }
        let direct = Device::all()?.into_iter().filter(|device| device.uses_direct_io() && !device.is_read_only());
        let is_here = |layer: &Layer| directory.join(format!("{}.{IMAGE_EXTENSION}", layer.volume)).exists();
        Ok(direct.filter_map(|device| Layer::identify(&device).filter(is_here)).collect())
    });
    let mut outcome = Ok(());
    for layer in attached.await? {
        let Ok(_pin) = layer.pin().await else { continue };
        outcome = outcome.and(loop_device::turn_off_direct_io(&layer.device).await);
    }
    Ok(outcome?)
}

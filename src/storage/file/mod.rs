//! A pool of sparse files on loop devices. A volume is `<id>.img`, and its label `<id>.json`.
//!
//! Runs in the node agent. An image never exists without its label, and gets its name only once it is complete.

mod copy;
mod images;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

use self::images::{ImageDirectory, Room, draft_of};
use super::{
    copy::{CopyMethod, CopyRequest},
    error::{Result, StorageError},
    pool::Pool,
    pool_status::{Examination, Inventory, PoolStatus, StoredVolume},
    stack::{
        DeviceStack,
        layer::{IMAGE_EXTENSION, Layer},
    },
};
use crate::{
    host::{
        device::Device,
        document,
        error::{HostError, IoContext, if_exists},
        loop_device, stable_pages,
    },
    model::{
        capability::Content,
        claim::Tenure,
        config::PoolConfig,
        error::ModelError,
        id::VolumeId,
        label::{Label, Stamp},
        node::Space,
        size::Bytes,
    },
    work::{
        crash,
        stop::Stop,
        tasks::{blocking, locked},
    },
};

const UNIT: Bytes = Bytes(4096);

#[derive(Clone)]
pub struct FilePool(Arc<ImageDirectory>);

impl FilePool {
    pub fn new(config: PoolConfig, directory: PathBuf, installation: &str, in_pod: bool) -> Self {
        Self(Arc::new(ImageDirectory { config: config.into(), directory, installation: installation.into(), in_pod }))
    }

    async fn relabel(&self, id: VolumeId, change: impl FnOnce(Label) -> Label + Send + 'static) -> Result<()> {
        self.with_images(move |images| {
            images.existing(&id)?;
            Ok(document::write(&images.label(&id), &change(images.read_label(&id)?))?)
        })
        .await
    }

    async fn with_images<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ImageDirectory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let images = self.0.clone();
        blocking(move || work(&images)).await
    }
}

#[async_trait]
impl Pool for FilePool {
    async fn examine(&self) -> Result<Examination> {
        self.with_images(|images| {
            let directory = images.directory.as_path();
            let existing = directory.ancestors().find(|dir| dir.exists()).unwrap_or(directory);
            images.check_outlives_pod(existing)?;
            let stats = nix::sys::statvfs::statvfs(existing)
                .map_err(|error| images.unusable(format!("{}: {error}", existing.display())))?;
            if !existing.is_dir() || stats.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY) {
                let problem =
                    format!("{} is not a directory that can be written to; choose another path", existing.display());
                return Err(images.unusable(problem));
            }
            let free = Bytes(stats.blocks_available().saturating_mul(stats.fragment_size()));
            Ok(format!("the filesystem of {} has {} free", directory.display(), free.roughly()).into())
        })
        .await
    }

    /// Creates the pool's directory. Called only at start, since later a missing directory means that
    /// something is wrong.
    fn prepare(&self) -> Result<()> {
        let directory = &self.0.directory;
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(directory);
        Ok(created.doing(format_args!("create {}", directory.display()))?)
    }

    /// Images stay attached across an upgrade, with the direct I/O that an earlier release gave them.
    async fn maintain(&self, _: &(dyn Fn() + Sync)) {
        if let Err(error) = end_unsafe_direct_io(self.0.directory.clone()).await {
            tracing::warn!(pool = locked(&self.0.config).name, "some of its images still have direct I/O: {error}");
        }
    }

    async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        let volume = volume.cloned();
        self.with_images(move |images| {
            loop_device::LOSETUP.locate()?;
            images.check_outlives_pod(&images.directory)?;
            let Room { available, deficit, fullness, problem } =
                images.room().doing(format_args!("measure {}", images.directory.display()))?;
            let volume = volume.map(|id| images.find(&id)).transpose()?.flatten();
            Ok(PoolStatus {
                identity: images.identity()?,
                space: Space::new(available, UNIT),
                fullness,
                problem,
                deficit,
                volume,
                ..PoolStatus::default()
            })
        })
        .await
    }

    async fn is_unchanged_since(&self, earlier: &PoolStatus) -> bool {
        self.with_images(ImageDirectory::identity).await.is_ok_and(|identity| identity == earlier.identity)
    }

    fn reconfigure(&self, config: &PoolConfig) {
        locked(&self.0.config).clone_from(config);
    }

    async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
        let id = id.clone();
        self.with_images(move |images| images.find(&id)).await
    }

    async fn inventory(&self) -> Result<Inventory> {
        self.with_images(ImageDirectory::inventory).await
    }

    async fn mend(&self, label: &Label) -> Result<()> {
        let label = label.clone();
        self.with_images(move |images| match images.read_label(label.id()) {
            Err(StorageError::BadLabel { cause: HostError::Unreadable { .. }, .. }) => {
                Ok(document::write(&images.label(label.id()), &label)?)
            }
            other => other.map(drop),
        })
        .await
    }

    async fn intact(&self) -> Result<Vec<VolumeId>> {
        let Inventory { volumes, bad_labels } = self.inventory().await?;
        let labelled = volumes.into_iter().filter_map(|found| found.size.map(|_| found.label.identity.volume_id));
        Ok(labelled.chain(bad_labels.into_iter().filter_map(|bad| bad.size.and(bad.volume))).collect())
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
        self.with_images(move |images| images.existing(&id).map(|_| images.image(&id))).await
    }

    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()> {
        let label = label.clone();
        self.with_images(move |images| match images.find(label.id())? {
            Some(_) => Err(ModelError::wrong_use(label.id(), "its image exists already").into()),
            None => images.create(&label, size, |_| Ok(())),
        })
        .await
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        let wanted = id.clone();
        let attached = self.with_images(move |images| {
            images.existing(&wanted)?;
            DeviceStack::find(&wanted)
        });
        match attached.await? {
            Some(stack) => Ok(stack.raw().clone()),
            None => Ok(loop_device::attach(&self.0.image(id)).await?),
        }
    }

    async fn grow(&self, id: &VolumeId, size: Bytes, _: Content, _: &Stop) -> Result<()> {
        let id = id.clone();
        self.with_images(move |images| {
            if images.existing(&id)? >= size {
                return Ok(());
            }
            let image = File::options().write(true).open(images.image(&id));
            match image.and_then(|image| image.set_len(size.0).and_then(|()| image.sync_all())) {
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    return Err(
                        ModelError::CannotGrow { volume: id.to_string(), problem: images.too_large(size) }.into()
                    );
                }
                grown => grown.doing(format_args!("grow {id}"))?,
            }
            crash::point("growing the image");
            Ok(())
        })
        .await
    }

    fn copying(&self, _apart: bool) -> CopyMethod {
        CopyMethod::WholeFile
    }

    async fn rehearse(&self, request: &CopyRequest, is_timed: bool) -> Result<Duration> {
        let request = request.clone();
        self.with_images(move |images| copy::rehearse(images, &request, is_timed)).await
    }

    async fn snapshot(&self, request: &CopyRequest) -> Result<()> {
        let request = request.clone();
        self.with_images(move |images| copy::copy_image(images, &request)).await
    }

    async fn remove(&self, id: &VolumeId, _: Option<&str>) -> Result<bool> {
        let id = id.clone();
        self.with_images(move |images| {
            let existed = images.size_of(&id)?.is_some();
            let image = images.image(&id);
            for file in [draft_of(&image), image] {
                if_exists(fs::remove_file(&file)).doing(format_args!("remove {}", file.display()))?;
            }
            crash::point("removing the image");
            // The label goes last, so that no image is ever without one.
            document::remove::<Label>(&images.label(&id))?;
            Ok(existed)
        })
        .await
    }
}

/// Turns direct I/O off for the attached images of `directory`, if its storage needs stable pages.
async fn end_unsafe_direct_io(directory: PathBuf) -> Result<()> {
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

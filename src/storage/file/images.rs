//! A file pool's directory: its images, their labels and the pool's identity. All methods block.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use crate::{
    host::{
        document::{self, Document},
        error::{IoContext, if_exists},
        mount_table,
    },
    model::{
        config::{Backing, PoolConfig},
        error::ModelError,
        id::{VolumeId, random_token},
        label::{Label, check_owner},
        node::Fullness,
        size::Bytes,
    },
    storage::{
        capacity::{self, FREE_SPACE_STEP, Images},
        error::{Result, StorageError},
        pool_status::StoredVolume,
        stack::layer::IMAGE_EXTENSION,
    },
    work::{crash, tasks::locked},
};

const IDENTITY_FILE: &str = ".cistern-pool";

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
}

impl Document for Identity {
    const VERSION: u32 = 1;
}

pub struct ImageDirectory {
    pub config: Mutex<PoolConfig>,
    pub directory: PathBuf,
    pub installation: String,
    pub in_pod: bool,
}

pub struct Room {
    pub available: Bytes,
    pub fullness: Fullness,
    pub problem: Option<String>,
}

impl ImageDirectory {
    pub fn image(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.{IMAGE_EXTENSION}"))
    }

    pub fn label(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }

    pub fn existing(&self, id: &VolumeId) -> Result<StoredVolume> {
        self.find(id)?.ok_or_else(|| ModelError::NoSuchVolume(self.image(id).display().to_string()).into())
    }

    /// Writes the label, and then the image. The image gets its name only once it has its contents and its size.
    pub fn create(&self, label: &Label, size: Bytes, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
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
        file.sync_all()
            .and_then(|()| fs::rename(&draft, &image))
            .and_then(|()| File::open(&self.directory)?.sync_all())
            .doing(action)?;
        crash::point("naming the image");
        Ok(())
    }

    /// Fails if the directory would be in the container's own filesystem, as when a new config reaches a pod that lacks
    /// the hostPath. `existing` is the directory, or its nearest ancestor that exists.
    pub fn check_outlives_pod(&self, existing: &Path) -> Result<()> {
        if !self.in_pod || !mount_table::is_on_root_mount(existing)? {
            return Ok(());
        }
        let problem = format!(
            "{} is in the container, and would go with it; the pod needs a hostPath there",
            self.directory.display()
        );
        Err(self.unusable(problem))
    }

    pub fn unusable(&self, problem: String) -> StorageError {
        StorageError::PoolUnusable { pool: locked(&self.config).name.clone(), problem }
    }

    pub fn too_large(&self, size: Bytes) -> String {
        format!("the filesystem of {} cannot hold a file of {size}", self.directory.display())
    }

    pub fn identity(&self) -> Result<String> {
        let path = self.directory.join(IDENTITY_FILE);
        if let Some(Identity { id }) = document::read(&path)? {
            return Ok(id);
        }
        let identity = Identity { id: random_token() };
        document::write(&path, &identity)?;
        Ok(identity.id)
    }

    pub fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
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
    pub fn room(&self) -> io::Result<Room> {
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

pub fn draft_of(image: &Path) -> PathBuf {
    image.with_extension("draft")
}

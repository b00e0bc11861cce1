//! A file pool's directory: its images, their labels and the pool's identity. All methods block.

use std::{
    collections::BTreeSet,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use crate::{
    host::{
        document::{self, Document},
        error::{HostError, IoContext, if_exists},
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
        capacity::{self, FREE_SPACE_STEP, Images, volume_of_file},
        error::{Result, StorageError},
        pool_status::{BadLabel, Inventory, LabelledVolume, StoredVolume},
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
    pub deficit: Bytes,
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

    /// The size of the volume's image. A damaged label does not stand in the way: the name has the volume's whole id,
    /// and the data must stay in reach.
    pub fn existing(&self, id: &VolumeId) -> Result<Bytes> {
        self.size_of(id)?.ok_or_else(|| ModelError::NoSuchVolume(self.image(id).display().to_string()).into())
    }

    /// Like `existing`, but `None` if there is no image.
    pub fn size_of(&self, id: &VolumeId) -> Result<Option<Bytes>> {
        match self.find(id) {
            Err(StorageError::BadLabel { cause: HostError::Unreadable { .. }, .. }) => {
                Ok(self.metadata(id)?.map(|file| Bytes(file.len())))
            }
            found => Ok(found?.map(|stored| stored.size)),
        }
    }

    fn metadata(&self, id: &VolumeId) -> Result<Option<Metadata>> {
        let image = self.image(id);
        Ok(if_exists(image.symlink_metadata()).doing(format_args!("look at {}", image.display()))?)
    }

    /// Reads the volume's label. One that is missing, or is another volume's, counts as damaged.
    pub fn read_label(&self, id: &VolumeId) -> Result<Label> {
        let path = self.label(id);
        let label = document::read::<Label>(&path).and_then(|label| match label {
            Some(label) if label.id() == id => Ok(label),
            Some(label) => Err(HostError::unreadable(path.display(), format!("it describes {}", label.id()))),
            None => Err(HostError::unreadable(path.display(), "it is missing")),
        });
        let label = label.map_err(|cause| StorageError::BadLabel { volume: id.to_string(), cause })?;
        check_owner(&self.image(id).display().to_string(), Some(&label.installation), &self.installation)?;
        Ok(label)
    }

    pub fn inventory(&self) -> Result<Inventory> {
        let action = format!("list {}", self.directory.display());
        let names = fs::read_dir(&self.directory).and_then(Iterator::collect::<io::Result<Vec<_>>>).doing(action)?;
        let ids: BTreeSet<VolumeId> = names.iter().filter_map(|entry| volume_of_file(&entry.path())).collect();
        let mut inventory = Inventory::default();
        for id in ids {
            let (label, size) = (self.read_label(&id), self.metadata(&id)?.map(|file| Bytes(file.len())));
            match label {
                Ok(label) => inventory.volumes.push(LabelledVolume { label, size }),
                Err(StorageError::BadLabel { cause, .. }) if size.is_some() || self.label(&id).exists() => {
                    let is_damaged = matches!(cause, HostError::Unreadable { .. });
                    inventory.bad_labels.push(BadLabel {
                        volume: Some(id),
                        size,
                        problem: cause.to_string(),
                        is_damaged,
                    });
                }
                // The volume is another installation's, or has just been removed.
                Err(_) => {}
            }
        }
        if let Err(error) = document::read::<Identity>(&self.directory.join(IDENTITY_FILE)) {
            inventory.bad_labels.push(BadLabel {
                volume: None,
                size: None,
                problem: error.to_string(),
                is_damaged: false,
            });
        }
        Ok(inventory)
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
        match document::read(&path) {
            Ok(Some(Identity { id })) => Ok(id),
            Ok(None) => {
                let identity = Identity { id: random_token() };
                document::write(&path, &identity)?;
                Ok(identity.id)
            }
            // The pool goes on, as storage that no earlier volume was made in. The inventory reports the file.
            Err(HostError::Unreadable { .. } | HostError::Newer { .. }) => {
                Ok(format!("inode-{}", path.metadata().doing(format_args!("look at {}", path.display()))?.ino()))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
        let Some(file) = self.metadata(id)? else { return Ok(None) };
        let Label { nonce, unfinished, used, reopened_at, .. } = self.read_label(id)?;
        let (size, occupied) = (Bytes(file.len()), Some(Bytes(file.len().min(file.blocks() * 512))));
        Ok(Some(StoredVolume { size, occupied, nonce, unfinished, used, reopened_at }))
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
        Ok(Room {
            available: capacity::unpromised(&config, physical, promised),
            deficit: promised.minus(capacity::promisable(&config, physical)),
            fullness,
            problem,
        })
    }
}

pub fn draft_of(image: &Path) -> PathBuf {
    image.with_extension("draft")
}

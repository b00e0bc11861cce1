//! Creates, lists and removes volumes' directories. All functions block.
//!
//! The label is a file in `.cistern` at the export's root, outside the tenant's reach. The file is named after the
//! directory's path, so creating it is also how agents, even of different clusters, agree on who owns that path.
//!
//! A clone or restore has contents from the start, so contents cannot show that a pod has mounted it. Such a copy gets
//! the file `.cistern/ID.unused`, which any node removes before it gives the volume to a pod.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
};

use super::{
    copy_source::{CopySource, clear_build_dir},
    place::{OrRefuse, Place, is_not_plain, label_name, named_on},
};
use crate::{
    host::{
        dir::Dir,
        document,
        error::{HostError, IoContext, if_exists},
        ownership, tree,
    },
    model::{
        error::ModelError,
        id::VolumeId,
        label::{Label, check_owner},
        nfs::{Export, NfsDirectory, OnDelete, RESERVED_PREFIX},
        record::placement::Storage,
        size::Bytes,
    },
    storage::{
        error::{Result, StorageError},
        label_file::{Labels, labels_in},
        pool_status::{BadLabel, Inventory, LabelledVolume},
    },
    work::crash,
};

const DIRECTORY_MODE: u32 = 0o755;

/// Proves that the export can be written to, before a record says that there may be something on it.
pub fn prepare(root: &Dir, directory: &NfsDirectory) -> Result<()> {
    let writable = root
        .child_or_create(RESERVED_PREFIX, 0o700)
        .and_then(|labels| Ok(nix::unistd::access(&labels.entry("."), nix::unistd::AccessFlags::W_OK)?));
    match writable {
        Err(error) if ownership::is_refusal(&error) => Err(HostError::MountRefused {
            what: format!("{}:{} for writing", directory.server, directory.share),
            problem: format!(
                "{error}; export it rw, with no_root_squash or a root that the squashed user may write to"
            ),
        }
        .into()),
        outcome => Ok(outcome.doing(format_args!("prepare {}:{}", directory.server, directory.share))?),
    }
}

/// Labels and creates the directory, empty or as a copy of `source`. After `NotOurs`, nothing of the
/// volume is on the export.
pub fn create(root: &Dir, directory: &NfsDirectory, label: &Label, source: Option<&CopySource>) -> Result<()> {
    let place = Place::open(root, directory)?;
    let outcome = label_and_make(&place, label, source);

    if matches!(outcome, Err(StorageError::Model(ModelError::NotOurs { .. }))) && place.label_of(label.id())?.is_some()
    {
        note_use(root, directory, label.id())?;
        document::remove::<Label>(&place.label_path(&directory.sub_dir))?;
    }
    outcome
}

fn label_and_make(place: &Place, label: &Label, source: Option<&CopySource>) -> Result<()> {
    let Place { root, directory, .. } = *place;
    let (id, action) = (label.id(), format!("create {}", directory.source()));
    let (parents, name) = directory.sub_dir.split();

    let resumed = place.label_of(id)?.is_some();
    if !resumed {
        place.check_ancestors()?;
        let exists = place.parent().and_then(|parent| parent.map_or(Ok(false), |parent| parent.contains(name)));
        if exists.or_refuse(place)? {
            return Err(place
                .taken("it already exists; choose another subDir, or mount it with a hand-written PersistentVolume"));
        }
        let won = document::write_if_absent(&place.label_path(&directory.sub_dir), id.random_part(), label);
        if !won.doing(&action)? && place.label_of(id)?.is_none() {
            return Err(place.taken("another volume has that path"));
        }
    }

    let descend = |dir: Dir, name: &str| dir.child_or_create(name, DIRECTORY_MODE);
    let parent = root.child(".").and_then(|root| parents.into_iter().try_fold(root, descend)).or_refuse(place)?;
    // A volume labels its path before it creates it, so one that has just taken an ancestor is visible by now.
    place.check_ancestors()?;
    let made = match source {
        Some(source) if !parent.contains(name).doing(&action)? => {
            if !id.is_snapshot() {
                fs::File::create(place.unused_path(id)).doing(&action)?;
            }
            source.copy_to(&parent, name, id)?
        }
        _ => parent.create_child(name, DIRECTORY_MODE),
    };
    match made {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && resumed => {}
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(place.taken("someone else has just made it"));
        }
        created => created.or_refuse(place)?,
    }
    crash::point("making the directory");
    if let Some(mode) = directory.mount_permissions {
        parent.child(name).and_then(|own| own.file().set_permissions(Permissions::from_mode(mode))).doing(&action)?;
    }
    Ok(())
}

/// Fails with `NotOurs` unless the directory exists, and neither is, holds nor lies in another volume.
pub fn check_foreign(root: &Dir, directory: &NfsDirectory, id: &VolumeId) -> Result<()> {
    let action = format!("look at {}", directory.source());
    let refuse = |why: &str| Err(ModelError::not_ours(directory.source(), why).into());
    let (parents, name) = directory.sub_dir.split();
    match root.child(".").and_then(|root| parents.into_iter().chain([name]).try_fold(root, |dir, name| dir.child(name)))
    {
        Err(error) if is_not_plain(&error) || error.kind() == io::ErrorKind::NotFound => {
            return refuse("there is no such directory");
        }
        opened => drop(opened.doing(&action)?),
    }
    let Some(labels) = if_exists(root.child(RESERVED_PREFIX)).doing(&action)? else { return Ok(()) };
    let place = Place::open(root, directory)?;
    let above: Vec<_> =
        directory.sub_dir.ancestors().chain([directory.sub_dir.clone()]).map(|path| place.label_path(&path)).collect();
    for path in document::list(&labels.entry("."))? {
        let is_above = above.iter().any(|label| label.file_name() == path.file_name());
        // Labels of every installation count. One that cannot be read says only which path it is named after.
        let label = match document::read(&path) {
            Err(HostError::Unreadable { .. } | HostError::Newer { .. }) if !is_above => None,
            label => label?,
        };
        let Some(Label { identity, storage: Storage::Nfs(other), .. }) = label else { continue };
        if identity.volume_id != *id && other.sub_dir.overlaps(&directory.sub_dir) {
            return refuse(&format!("the volume at {} owns it, or a part of it", other.sub_dir));
        }
    }
    Ok(())
}

/// Labels an existing directory. After `NotOurs`, nothing has changed.
pub fn take_over(root: &Dir, directory: &NfsDirectory, label: &Label) -> Result<()> {
    let (place, id) = (Place::open(root, directory)?, label.id());
    let path = place.label_path(&directory.sub_dir);
    document::write_if_absent(&path, id.random_part(), label).doing(format_args!("label {}", directory.source()))?;
    // Check again, since an overlapping volume may have been labelled meanwhile.
    let checked = check_foreign(root, directory, id);
    if matches!(checked, Err(StorageError::Model(ModelError::NotOurs { .. }))) && place.label_of(id)?.is_some() {
        document::remove::<Label>(&path)?;
    }
    checked
}

/// Deletes, archives or retains the directory, and removes its label.
///
/// The directory first moves to a name that holds the volume's id. If there is a record to resume from,
/// the label goes next, so that the path is free at once. Otherwise the label goes last, since nothing
/// else would tell of what is left.
pub fn remove(root: &Dir, directory: &NfsDirectory, id: &VolumeId, installation: &str, has_record: bool) -> Result<()> {
    let place = Place::open(root, directory)?;
    let action = format!("remove {}", directory.source());
    let name = directory.sub_dir.split().1;
    let trash = format!("{RESERVED_PREFIX}-trash-{id}");
    let parent = match place.parent() {
        Err(error) if is_not_plain(&error) => None,
        parent => parent.doing(&action)?,
    };

    let inode = |name: &str| {
        let found = parent.as_ref().map(|parent| if_exists(parent.entry(name).symlink_metadata()));
        found.transpose().map(|found| found.flatten().map(|file| file.ino())).doing(&action)
    };
    let empty_trash = || {
        let emptied =
            parent.as_ref().map(|parent| tree::remove(parent, &trash).and_then(|()| clear_build_dir(parent, id)));
        emptied.transpose().map(|_| crash::point("removing the directory")).doing(&action)
    };
    let labelled = inode(name)?;
    note_use(root, directory, id)?;
    if let Some(owner) = place.label_of(id)? {
        check_owner(&directory.source(), Some(&owner.installation), installation)?;
        let new_name = match directory.on_delete {
            OnDelete::Delete => Some(trash.clone()),
            OnDelete::Archive => {
                Some(format!("archived-{}-{}", &name[..name.floor_char_boundary(200)], id.random_part()))
            }
            OnDelete::Retain => None,
        };
        if let (Some(parent), Some(new_name)) = (&parent, new_name)
            && !parent.contains(&new_name).doing(&action)?
        {
            let moved = if_exists(fs::rename(parent.entry(name), parent.entry(&new_name))).doing(&action)?.is_some();
            crash::point("renaming the directory");
            // While this agent stalled, another may have finished the removal and a new volume taken the path.
            if moved && inode(&new_name)? != labelled {
                fs::rename(parent.entry(&new_name), parent.entry(name)).doing(&action)?;
                return Err(StorageError::PathReused(directory.source()));
            }
        }
        if !has_record {
            empty_trash()?;
        }
        document::remove::<Label>(&place.label_path(&directory.sub_dir))?;
    }
    Ok(empty_trash()?)
}

/// Applies `change` to the volume's label.
pub fn relabel(root: &Dir, directory: &NfsDirectory, id: &VolumeId, change: impl FnOnce(Label) -> Label) -> Result<()> {
    let place = Place::open(root, directory)?;
    let label = place.label_of(id)?.ok_or_else(|| ModelError::NoSuchVolume(directory.source()))?;
    Ok(document::write(&place.label_path(&directory.sub_dir), &change(label))?)
}

/// Removes a copy's `.unused` file, so that the copy counts as used from now on.
pub fn note_use(root: &Dir, directory: &NfsDirectory, id: &VolumeId) -> Result<()> {
    let place = Place::open(root, directory)?;
    // Look first, which needs no permission to write.
    if place.is_unused_copy(id)? {
        if_exists(fs::remove_file(place.unused_path(id))).doing(format_args!("mark {} as used", directory.source()))?;
    }
    Ok(())
}

/// This installation's volumes on the export. Their labels get the server, share and options of `export`.
pub fn inventory(root: &Dir, export: &Export, installation: &str) -> Result<Inventory> {
    let action = format!("open {RESERVED_PREFIX} on {}", export.source());
    let Some(labels) = if_exists(root.child(RESERVED_PREFIX)).doing(action)? else { return Ok(Inventory::default()) };
    let mut found = Vec::new();
    let Labels { own, unreadable } = labels_in(&labels.entry("."), installation)?;
    for (_, mut label) in own {
        let Storage::Nfs(directory) = &mut label.storage else { continue };
        directory.server = export.server.clone();
        directory.share = export.share.clone();
        directory.mount_options = export.mount_options.clone();
        let exists = match open(root, directory, &label.identity.volume_id) {
            Err(StorageError::Host(HostError::Io { cause, .. }))
                if is_not_plain(&cause) || ownership::is_refusal(&cause) =>
            {
                true
            }
            opened => opened?.is_some(),
        };
        label.used = label.identity.source.is_some()
            && !Place::open(root, directory)?.is_unused_copy(&label.identity.volume_id)?;
        found.push(LabelledVolume { size: exists.then(|| label.size.unwrap_or(Bytes(1))), label });
    }
    let bad_label = |(path, error): (PathBuf, HostError)| {
        let is_damaged = matches!(error, HostError::Unreadable { .. });
        BadLabel { volume: None, size: None, problem: named_on(&export.source(), &path, error).to_string(), is_damaged }
    };
    Ok(Inventory { volumes: found, bad_labels: unreadable.into_iter().map(bad_label).collect() })
}

/// Replaces the label at the volume's path if it is damaged, and returns what was wrong with it.
pub fn mend(root: &Dir, directory: &NfsDirectory, label: &Label) -> Result<Option<String>> {
    let place = Place::open(root, directory)?;
    match place.label_of(label.id()) {
        Err(StorageError::BadLabel { cause: cause @ HostError::Unreadable { .. }, .. }) => {
            document::write(&place.label_path(&directory.sub_dir), label)?;
            Ok(Some(cause.to_string()))
        }
        other => other.map(|_| None),
    }
}

/// Says which of the volume's label and directory is not there, if either.
pub fn what_is_missing(root: &Dir, directory: &NfsDirectory, id: &VolumeId) -> Result<Option<String>> {
    let place = Place::open(root, directory)?;
    if place.label_of(id)?.is_none() {
        let label = label_name(&directory.export().source(), &place.label_path(&directory.sub_dir));
        return Ok(Some(format!("the label of {id}, {label}, is gone or is another volume's")));
    }
    Ok(open(root, directory, id)?.is_none().then(|| format!("the directory of {id}, {}, is gone", directory.source())))
}

/// Whether a pod may have mounted the volume. A copy that 0.1.0 made has no `.unused` file, and so counts as used.
pub fn shows_use(root: &Dir, directory: &NfsDirectory, id: &VolumeId, is_copy: bool) -> Result<bool> {
    let Some(own) = open(root, directory, id)? else { return Ok(false) };
    if is_copy {
        return Ok(!Place::open(root, directory)?.is_unused_copy(id)?);
    }
    Ok(own.entries().doing(format_args!("list {}", directory.source()))?.next().is_some())
}

/// The volume's directory, if it is there and its label says that it is that volume's.
pub fn open(root: &Dir, directory: &NfsDirectory, id: &VolumeId) -> Result<Option<Dir>> {
    let place = Place::open(root, directory)?;
    let opened = place
        .parent()
        .and_then(|parent| parent.map_or(Ok(None), |parent| if_exists(parent.child(directory.sub_dir.split().1))));
    let opened = opened.doing(format_args!("open {}", directory.source()))?;
    Ok(place.label_of(id)?.and(opened))
}

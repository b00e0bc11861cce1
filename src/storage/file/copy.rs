//! Copies an image within a file pool. Without reflinks that takes time and space, so a copy is rehearsed first and
//! never fills the filesystem. All functions block.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    time::{Duration, Instant},
};

use super::images::{ImageDirectory, draft_of};
use crate::{
    host::{
        copy,
        error::{HostError, IoContext, is_full},
    },
    model::{error::ModelError, size::Bytes},
    storage::{
        capacity::{ROOM_FOR_STATE, free_space},
        copy::CopyRequest,
        error::{Result, StorageError},
    },
    work::tasks::locked,
};

/// How long a trial copy runs.
const TRIAL: Duration = Duration::from_secs(3);
/// An image that holds no more than this needs no trial.
const SMALL: Bytes = Bytes::mib(16);

/// See `Pool::rehearse`.
pub fn rehearse(images: &ImageDirectory, request: &CopyRequest, is_timed: bool) -> Result<Duration> {
    let (draft, action) = (draft_of(&images.image(request.label.id())), format!("copy {}", request.source));
    let original = File::open(images.image(&request.source)).doing(&action)?;
    let occupied = Bytes(original.metadata().doing(&action)?.blocks() * 512);
    let target = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    let target = target.and_then(|target| fs::remove_file(&draft).map(|()| target));
    let target = target.map_err(|error| explain(images, request, error))?;
    if is_reflinked(request, &original, &target)? {
        return Ok(Duration::ZERO);
    }
    if occupied > room(images).doing(&action)? {
        return Err(explain(images, request, io::ErrorKind::StorageFull.into()));
    }
    if !is_timed || occupied <= SMALL {
        return Ok(Duration::ZERO);
    }
    let (start, mut copied) = (Instant::now(), 0);
    let trial = copy::file_in_steps(&original, &target, &mut |bytes| {
        if copied > 0 && start.elapsed() >= TRIAL {
            return Err(io::ErrorKind::TimedOut.into());
        }
        // Unflushed writes would say nothing about the disk.
        if copied / SMALL.0 < (copied + bytes) / SMALL.0 {
            target.sync_data()?;
        }
        copied += bytes;
        request.stop.check()
    });
    let total = match trial {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => occupied.0,
        finished => finished.map(|()| copied).map_err(|error| explain(images, request, error))?,
    };
    target.sync_all().map_err(|error| explain(images, request, error))?;
    let nanoseconds = start.elapsed().as_nanos() * u128::from(total) / u128::from(copied.max(1));
    Ok(Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX)))
}

/// Makes the copy's label and image.
pub fn copy_image(images: &ImageDirectory, request: &CopyRequest) -> Result<()> {
    images.existing(&request.source)?;
    images.create(&request.label, request.size, |target| {
        let original = File::open(images.image(&request.source)).doing(format_args!("copy {}", request.source))?;
        if is_reflinked(request, &original, target)? {
            return Ok(());
        }
        // Pods and other copies may take the room that the rehearsal saw.
        let copied = copy::file_in_steps(&original, target, &mut |bytes| {
            if room(images)?.0 < bytes { Err(io::ErrorKind::StorageFull.into()) } else { request.stop.check() }
        });
        copied.map_err(|error| {
            drop(target.set_len(0));
            explain(images, request, error)
        })
    })
}

/// Makes `target` a reflink, if it may be one. Fails if the source cannot be copied in another way either.
fn is_reflinked(request: &CopyRequest, original: &File, target: &File) -> Result<bool> {
    if !request.split && copy::reflink(original, target).doing(format_args!("copy {}", request.source))? {
        return Ok(true);
    }
    if request.live {
        let problem = "the copy has no reflinks to use, so a block volume can be copied only while no pod has it";
        return Err(ModelError::wrong_use(&request.source, problem).into());
    }
    Ok(false)
}

fn room(images: &ImageDirectory) -> io::Result<Bytes> {
    Ok(free_space(&images.directory)?.minus(ROOM_FOR_STATE))
}

fn explain(images: &ImageDirectory, request: &CopyRequest, cause: io::Error) -> StorageError {
    if !is_full(&cause) {
        return HostError::Io { action: format!("copy {}", request.source), cause }.into();
    }
    let needed = images.image(&request.source).metadata().map_or(request.size, |file| Bytes(file.blocks() * 512));
    let pool = locked(&images.config).name.clone();
    StorageError::NoRoom { pool, needed, available: room(images).unwrap_or_default() }
}

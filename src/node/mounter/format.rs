//! Formats a new volume, if and only if its format mark permits that.

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use crate::{
    host::error::IoContext,
    model::{capability::Content, error::ModelError, id::VolumeId, record::Record, size::Bytes},
    node::{
        error::Result,
        marks::{
            Marks,
            mark::{Mark, MarkState},
            rules::{Formatting, formatting},
        },
    },
    storage::{filesystem, pool::Pool, stack::DeviceStack},
    work::tasks::blocking,
};

/// Returns the mark, in the state `Formatting`, if the volume is to be formatted. Otherwise the mark is durably closed,
/// or does not count, so nothing will ever format the volume.
pub(super) async fn permit_format(
    marks: &Marks,
    pool: &dyn Pool,
    record: &Record,
    stack: &DeviceStack,
) -> Result<Option<Mark>> {
    let id = record.id();
    let Some(mark) = marks.read(id).await?.filter(|mark| mark.state != MarkState::Closed) else { return Ok(None) };
    let stored = pool.find(id).await?.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
    match formatting(&mark, &stored, record.is_bare()) {
        Formatting::Ignore => {
            tracing::warn!(volume = %id, "its format mark was made for other storage, and does not count");
            return Ok(None);
        }
        Formatting::Wait => return Err(ModelError::Waiting(format!("volume {id} to be filled")).into()),
        Formatting::Format => return Ok(Some(mark)),
        Formatting::FormatIfBlank if stack.edges_are_blank().await? => {
            return marks.write(id, Mark { state: MarkState::Formatting, ..mark }).await.map(Some);
        }
        Formatting::FormatIfBlank => {
            tracing::warn!(volume = %id, "it should be empty but holds data, so it will never be formatted");
        }
        Formatting::Close => {}
    }
    marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(|_| None)
}

/// Makes the filesystem, if the volume has one, and closes the mark that `permit_format` has returned.
pub(super) async fn format(
    marks: &Marks,
    record: &Record,
    stack: &DeviceStack,
    content: Content,
    mark: Mark,
) -> Result<()> {
    let (id, settings, pin, device) = (record.id(), &record.identity.settings, stack.pin().await?, stack.top().clone());
    filesystem::format(&device, content, settings.block_size).await?;
    let size = blocking(move || pin.sync_all().doing("flush the new filesystem").and_then(|()| device.size())).await?;
    tracing::info!(volume = %id, "formatted as {content}");
    // A share's server makes the root that its pods see.
    let root_mode = settings.root_mode.filter(|_| !id.is_share());
    let closed = Mark { state: MarkState::Closed, fitted: Some(Bytes(size)), staged: true, root_mode, ..mark };
    marks.write(id, closed).await.map(drop)
}

/// Gives a new filesystem's root its mode, once, so that a mode which pods choose later stays.
pub(super) async fn set_root_mode(marks: &Marks, id: &VolumeId, root: PathBuf) -> Result<()> {
    let Some(mark @ Mark { root_mode: Some(mode), .. }) = marks.read(id).await? else { return Ok(()) };
    let set = move || {
        File::open(root)
            .and_then(|root| root.set_permissions(Permissions::from_mode(mode)).and_then(|()| root.sync_all()))
    };
    blocking(move || set().doing("set the mode of the volume's root")).await?;
    marks.write(id, Mark { root_mode: None, ..mark }).await.map(drop)
}

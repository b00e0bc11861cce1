//! Formats a new volume whose format mark permits that.

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use crate::{
    host::error::IoContext,
    model::{capability::Content, id::VolumeId, record::Record, size::Bytes},
    node::{
        error::Result,
        marks::{
            Marks,
            mark::{Mark, MarkState},
        },
    },
    storage::{filesystem, stack::DeviceStack},
    work::tasks::blocking,
};

/// Makes the filesystem, if the volume has one, and closes the mark that `permit_format` has returned.
pub(super) async fn format(
    marks: &Marks,
    record: &Record,
    stack: &DeviceStack,
    content: Content,
    mark: Mark,
) -> Result<()> {
    let (id, settings, pin, device) = (record.id(), &record.identity.settings, stack.pin().await?, stack.top().clone());
    filesystem::format(&device, content, settings).await?;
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

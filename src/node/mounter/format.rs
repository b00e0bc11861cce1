//! Makes a new volume's filesystem, if and only if its format mark permits that.

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
};

use crate::{
    host::{error::IoContext, zero},
    model::{capability::Content, error::ModelError, id::VolumeId, record::Record},
    node::{
        error::Result,
        marks::{
            Marks,
            mark::{Mark, MarkState},
            rules::{Formatting, formatting},
        },
    },
    storage::{filesystem, pool::Pool, stack::DeviceStack},
    work::tasks::{blocking, blocking_with},
};

/// Formats the volume if its mark permits that. Afterwards the mark is durably closed, or does not count, so nothing
/// will format the volume again. `pin` is the open top device of `stack`.
pub(super) async fn format_if_new(
    marks: &Marks,
    pool: &dyn Pool,
    record: &Record,
    (stack, pin): (&DeviceStack, &Arc<File>),
    content: Content,
) -> Result<()> {
    let (id, settings) = (record.id(), &record.identity.settings);
    let Some(mark) = marks.read(id).await?.filter(|mark| mark.state != MarkState::Closed) else { return Ok(()) };
    let stored = pool.find(id).await?.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
    let closed = Mark { state: MarkState::Closed, ..mark.clone() };
    match formatting(&mark, &stored, content) {
        Formatting::Ignore => {
            tracing::warn!(volume = %id, "its format mark was made for other storage, and does not count");
            return Ok(());
        }
        Formatting::Wait => return Err(ModelError::Waiting(format!("volume {id} to be filled")).into()),
        Formatting::Close => return marks.write(id, closed).await.map(drop),
        Formatting::FormatIfBlank => {
            let size = stored.size.0;
            if !blocking_with(pin, move |device| zero::edges_are_blank(device, size).doing("read the new volume"))
                .await?
            {
                tracing::warn!(volume = %id, "it should be empty but holds data, so it will never be formatted");
                return marks.write(id, closed).await.map(drop);
            }
            marks.write(id, Mark { state: MarkState::Formatting, ..mark }).await?;
        }
        Formatting::Format => {}
    }
    filesystem::format(stack.top(), content, settings.block_size).await?;
    blocking_with(pin, |device| device.sync_all().doing("flush the new filesystem")).await?;
    tracing::info!(volume = %id, "formatted as {content}");
    // A share's server makes the root that its pods see.
    let root_mode = settings.root_mode.filter(|_| !id.is_share());
    marks.write(id, Mark { fitted: Some(stored.size), staged: true, root_mode, ..closed }).await.map(drop)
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

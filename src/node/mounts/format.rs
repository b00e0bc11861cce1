//! Makes a new volume's filesystem, if and only if its format mark says so.

use std::{
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
};

use crate::{
    host::{error::IoContext, zero},
    model::{capability::Content, error::ModelError, record::Record},
    node::{
        Node,
        error::Result,
        marks::{Mark, MarkState},
        pool::NamedPool,
    },
    storage::{filesystem, stack::DeviceStack},
    work::tasks::blocking,
};

impl Node {
    /// After this the mark is closed, durably, or there is none. Either way nothing will format the volume again.
    pub(super) async fn format_if_new(
        &self,
        pool: &NamedPool,
        record: &Record,
        (stack, pin): (&DeviceStack, &Arc<File>),
        content: Content,
    ) -> Result<()> {
        let (id, settings) = (record.id(), &record.spec.settings);
        let Some(mut mark) = self.marks.read(id).await?.filter(|mark| mark.state != MarkState::Closed) else {
            return Ok(());
        };
        let stored = pool.storage.find(id).await?.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
        if stored.nonce != mark.nonce {
            tracing::warn!(volume = %id, "its format mark was made for other storage, and does not count");
            return Ok(());
        }
        if mark.state == MarkState::Filling && stored.unfinished {
            return Err(ModelError::Waiting(format!("volume {id} to be filled")).into());
        }
        // The disks may have been used on another node since this process wrote the mark.
        if stored.holds_users_data() || content == Content::Block {
            return self.marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(drop);
        }
        if mark.state == MarkState::Filling {
            // Record and label both say that it is whole, so the mark is a restored one. The bytes decide.
            mark.state = MarkState::Blank;
        }
        if mark.state == MarkState::Blank {
            let file = pin.clone();
            if !blocking(move || zero::edges_are_blank(&file, stored.size.0).doing("read the new volume")).await? {
                tracing::warn!(volume = %id, "it should be empty but holds data, so it will never be formatted");
                return self.marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(drop);
            }
            self.marks.write(id, Mark { state: MarkState::Formatting, ..mark.clone() }).await?;
        }
        filesystem::format(stack.top(), content, settings.block_size).await?;
        let file = pin.clone();
        blocking(move || file.sync_all().doing("flush the new filesystem")).await?;
        tracing::info!(volume = %id, "formatted as {content}");
        // A share's root is its server's to make.
        let root_mode = settings.root_mode.filter(|_| !id.is_share());
        let closed = Mark { state: MarkState::Closed, fitted: Some(stored.size), staged: true, root_mode, ..mark };
        self.marks.write(id, closed).await.map(drop)
    }

    /// Once, so that a mode which its pods choose later stays.
    pub(super) async fn set_root_mode(&self, record: &Record, root: PathBuf) -> Result<()> {
        let Some(mark @ Mark { root_mode: Some(mode), .. }) = self.marks.read(record.id()).await? else {
            return Ok(());
        };
        let set = move || {
            File::open(root)
                .and_then(|root| root.set_permissions(Permissions::from_mode(mode)).and_then(|()| root.sync_all()))
        };
        blocking(move || set().doing("set the mode of the volume's root")).await?;
        self.marks.write(record.id(), Mark { root_mode: None, ..mark }).await.map(drop)
    }
}

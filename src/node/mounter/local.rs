//! Stages a local volume: opens its device stack, formats it if it is new, unlocks it, and mounts it.

use std::sync::Arc;

use super::{
    first_use::note_local_use,
    format::{format, permit_format, set_root_mode},
    ledger::{Entry, Ledger},
    points,
    request::Stage,
};
use crate::{
    model::{capability::Content, error::ModelError, passphrase::Secret, record::Record, size::Bytes},
    node::{
        context::NodeContext,
        encryption::{Keys, Unlocker, content_behind},
        error::{NodeError, Result},
        marks::mark::{Mark, MarkState},
        pools::pool::NamedPool,
    },
    storage::{
        mount::mount_device,
        stack::{self, DeviceStack},
        throttle::Throttle,
    },
    work::tasks::{blocking, blocking_with},
};

pub(super) struct LocalMounter {
    pub cx: Arc<NodeContext>,
    pub ledger: Arc<Ledger>,
    pub throttle: Throttle,
    pub unlocker: Arc<Unlocker>,
}

impl LocalMounter {
    pub async fn stage(&self, record: &Record, content: Content, entry: &Entry, request: &Stage) -> Result<()> {
        let (id, options) = (record.id(), request.capability.options());
        if record.placement.node != self.cx.name {
            return Err(NodeError::OnAnotherNode { volume: id.to_string(), node: record.placement.node.clone() });
        }
        if content == Content::Block {
            stack::settle(id).await?;
        }
        let stack = self.open(record, content, entry, &request.secret).await?;
        let (pin, content) = (stack.pin().await?, content_behind(record, &stack, content).await?);
        note_local_use(&self.cx.marks, &self.cx.pools, record).await?;

        let new_root =
            (record.identity.settings.root_mode.is_some() && !options.read_only()).then(|| entry.path.clone());
        let entry = Entry { encrypted: stack.is_unlocked(), ..entry.clone() };
        let (limits, throttle) = (record.status.limits, self.throttle.clone());
        blocking_with(&self.ledger, move |ledger| {
            let (_pin, device) = (pin, stack.top());
            throttle.set(device, &limits)?;
            if content == Content::Block {
                // A bind mount of a device node holds nothing open, so the device could vanish under a pod and come
                // back as another volume's.
                if device.is_detaching() {
                    let with = "its device is still open from an earlier use";
                    return Err(ModelError::Busy { volume: entry.volume.to_string(), with }.into());
                }
                return ledger.record(entry);
            }
            points::create_directory(&entry.path)?;
            ledger.record(entry.clone())?;
            Ok(mount_device(device, content, &entry.path, &options)?)
        })
        .await?;
        match new_root {
            Some(root) => set_root_mode(&self.cx.marks, id, root).await,
            None => Ok(()),
        }
    }

    /// Returns the stack with the volume's contents on top.
    async fn open(&self, record: &Record, content: Content, entry: &Entry, secret: &Secret) -> Result<DeviceStack> {
        let (id, marks, pool) = (record.id(), &self.cx.marks, &self.cx.pools.of(record)?);
        let stack = match record.origin().filter(|origin| !origin.managed) {
            Some(origin) => self.attach_unmanaged(pool, record, &origin.name).await?,
            None => DeviceStack::open(&*pool.storage, id).await?,
        };
        // cryptsetup and mkfs go by the device's name, which must not pass to another volume meanwhile.
        let _pin = stack.pin_raw().await?;
        // A staging that is mounted afresh for a pod has no passphrase at hand, and needs none.
        if stack.is_unlocked() && self.ledger.at(&entry.path).is_some_and(|noted| noted.volume == entry.volume) {
            return Ok(stack);
        }
        let keys = record.encryption().map(|_| Keys::new(record, secret)).transpose()?;
        if keys.is_some() {
            self.cx.pools.site.lvm.hide_mappings().await?;
        }
        let permit = permit_format(marks, &*pool.storage, record, &stack).await?;
        let stack = match (&keys, &permit) {
            (Some(keys), Some(_)) => self.unlocker.format(keys, stack).await?,
            (Some(keys), None) => self.unlocker.unlock(keys, stack, content).await?,
            (None, _) => stack,
        };
        if let Some(mark) = permit {
            format(marks, record, &stack, content, mark).await?;
        }
        Ok(stack)
    }

    async fn attach_unmanaged(&self, pool: &NamedPool, record: &Record, name: &str) -> Result<DeviceStack> {
        let id = record.id();
        let wanted = id.clone();
        if let Some(stack) = blocking(move || DeviceStack::find(&wanted)).await? {
            return Ok(stack);
        }
        let original = pool.unmanaged_lvs()?.attach(name).await?;
        // An unmanaged filesystem counts as fitted, whatever its size, so that nothing grows it.
        let sized = original.clone();
        let fitted = Some(Bytes(blocking(move || sized.size()).await?).minus(record.identity.settings.header_size()));
        self.cx.marks.write(id, Mark { fitted, ..Mark::new(MarkState::Closed, String::new()) }).await?;
        Ok(DeviceStack::open_unmanaged(id, original).await?)
    }
}

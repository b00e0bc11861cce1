//! Stages a local volume: opens its device stack, formats it if it is new, and mounts it.

use std::sync::Arc;

use super::{
    first_use::note_local_use,
    format::{format_if_new, set_root_mode},
    ledger::{Entry, Ledger},
    points,
};
use crate::{
    model::{
        capability::Content, error::ModelError, id::VolumeId, mount_options::MountOptions, record::Record, size::Bytes,
    },
    node::{
        context::NodeContext,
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
}

impl LocalMounter {
    pub async fn stage(&self, record: &Record, content: Content, entry: &Entry, options: MountOptions) -> Result<()> {
        let id = record.id();
        if record.placement.node != self.cx.name {
            return Err(NodeError::OnAnotherNode { volume: id.to_string(), node: record.placement.node.clone() });
        }
        if content == Content::Block {
            stack::settle(id).await?;
        }
        let pool = &self.cx.pools.of(record)?;
        let stack = match record.origin().filter(|origin| !origin.managed) {
            Some(origin) => self.attach_unmanaged(pool, id, &origin.name).await?,
            None => DeviceStack::open(&*pool.storage, id).await?,
        };
        let pin = Arc::new(stack.pin().await?);
        format_if_new(&self.cx.marks, &*pool.storage, record, (&stack, &pin), content).await?;
        note_local_use(&self.cx.marks, &self.cx.pools, record).await?;

        let new_root =
            (record.identity.settings.root_mode.is_some() && !options.read_only()).then(|| entry.path.clone());
        let (entry, limits, throttle) = (entry.clone(), record.status.limits, self.throttle.clone());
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

    async fn attach_unmanaged(&self, pool: &NamedPool, id: &VolumeId, name: &str) -> Result<DeviceStack> {
        let wanted = id.clone();
        if let Some(stack) = blocking(move || DeviceStack::find(&wanted)).await? {
            return Ok(stack);
        }
        let original = pool.unmanaged_lvs()?.attach(name).await?;
        // An unmanaged filesystem counts as fitted, whatever its size, so that nothing grows it.
        let sized = original.clone();
        let fitted = Some(Bytes(blocking(move || sized.size()).await?));
        self.cx.marks.write(id, Mark { fitted, ..Mark::new(MarkState::Closed, String::new()) }).await?;
        Ok(DeviceStack::open_unmanaged(id, original).await?)
    }
}

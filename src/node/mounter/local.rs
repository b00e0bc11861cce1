//! Stages a local volume: opens its device stack, formats it if it is new, unlocks it, and mounts it.

use std::sync::Arc;

use super::{
    format::{format, set_root_mode},
    ledger::{Entry, Ledger},
    points,
    request::Stage,
    volume_mounts::any_mount_of,
};
use crate::{
    model::{capability::Content, error::ModelError, passphrase::Secret, record::Record, size::Bytes},
    node::{
        context::NodeContext,
        encryption::{Keys, Unlocker, content_behind},
        error::{NodeError, Result},
        marks::{
            mark::{Mark, MarkState},
            usage::{note_local_use, permit_format},
        },
        pools::pool::NamedPool,
        replicas::primary::Promoter,
    },
    storage::{
        mount::mount_device,
        stack::{self, DeviceStack, layer::is_abandoned},
        throttle::Throttle,
    },
    work::tasks::{blocking, blocking_with},
};

pub(super) struct LocalMounter {
    pub cx: Arc<NodeContext>,
    pub ledger: Arc<Ledger>,
    pub throttle: Throttle,
    pub unlocker: Arc<Unlocker>,
    /// Absent on a node that serves no replicas.
    pub promoter: Option<Arc<Promoter>>,
}

impl LocalMounter {
    pub async fn stage(&self, record: &Record, content: Content, entry: &Entry, request: &Stage) -> Result<()> {
        let (id, options) = (record.id(), request.capability.options());
        self.cx.check_not_outdated(record)?;
        if record.placement.node != self.cx.name && record.replication().is_none() {
            return Err(NodeError::OnAnotherNode { volume: id.to_string(), node: record.placement.node.clone() });
        }
        if content == Content::Block {
            stack::settle(id).await?;
        }
        let stack = self.open(record, content, entry, &request.secret).await?;
        let (pin, content) = (stack.pin().await?, content_behind(record, &stack, content).await?);
        if !stack.is_replicated() {
            note_local_use(&self.cx.marks, &self.cx.pools, record).await?;
        }

        let new_root =
            (record.identity.settings.root_mode.is_some() && !options.read_only()).then(|| entry.path.clone());
        let entry = Entry { encrypted: stack.is_unlocked(), replicated: stack.is_replicated(), ..entry.clone() };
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
        let (id, marks) = (record.id(), &self.cx.marks);
        let (stack, legs_permit) = match record.origin().filter(|origin| !origin.managed) {
            _ if record.replication().is_some() => Box::pin(self.attach_replicated(record)).await?,
            Some(origin) => (self.attach_unmanaged(&*self.cx.pools.of(record)?, record, &origin.name).await?, None),
            None => (DeviceStack::open(&*self.cx.pools.of(record)?.storage, id).await?, None),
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
        let permit = if stack.is_replicated() {
            legs_permit
        } else {
            permit_format(marks, &*self.cx.pools.of(record)?.storage, record, &stack).await?
        };
        let stack = match (&keys, &permit) {
            (Some(keys), Some(_)) => self.unlocker.format(keys, stack).await?,
            (Some(keys), None) => self.unlocker.unlock(keys, stack, content).await?,
            (None, _) => stack,
        };
        if let Some(mark) = permit {
            format(marks, record, &stack, content, mark).await?;
            if stack.is_replicated() {
                Box::pin(self.promoter(record)?.note_formatted(id)).await?;
            }
        }
        Ok(stack)
    }

    /// Makes this node the primary. Also returns this node's mark, if the marks of all legs permit a format.
    async fn attach_replicated(&self, record: &Record) -> Result<(DeviceStack, Option<Mark>)> {
        let (id, promoter) = (record.id(), self.promoter(record)?);
        let find = async || {
            let id = id.clone();
            let found = move || Ok::<_, NodeError>(DeviceStack::find(&id)?.map(|it| (is_abandoned(it.top()), it)));
            blocking(found).await
        };
        let is_usable = find().await?.is_some_and(|(is_lost, stack)| stack.is_replicated() && !is_lost);
        if !is_usable && any_mount_of(&self.ledger, id).await?.is_some() {
            let why = "it has failed over, or has got replicas".into();
            return Err(NodeError::NeedsRemount { volume: id.to_string(), why });
        }
        let may_format = promoter.attach(id, true).await?;
        let stack = find().await?.map(|(_, stack)| stack).filter(DeviceStack::is_replicated);
        let stack = stack.ok_or_else(|| ModelError::Waiting(format!("the legs of {id} to be assembled")))?;
        let mark = self.cx.marks.read(id).await?.unwrap_or(Mark::new(MarkState::Formatting, String::new()));
        Ok((stack, may_format.then_some(mark)))
    }

    fn promoter(&self, record: &Record) -> Result<&Promoter, ModelError> {
        let problem = || format!("it has replicas, and the agent on node {} serves none", self.cx.name);
        self.promoter.as_deref().ok_or_else(|| ModelError::wrong_use(record.id(), problem()))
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

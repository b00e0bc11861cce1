//! Unlocks encrypted volumes, and keeps their headers in step with their Secrets. Runs in the mounter.
//!
//! A passphrase comes with a call from kubelet, and is not kept beyond it. The caller holds the volume's lock.

pub mod headers;
mod rotation;
mod token;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use self::{
    headers::HeaderReporter,
    rotation::{COST, opener_of, rotate},
    token::Token,
};
use super::{
    context::NodeContext,
    error::{NodeError, Result},
};
use crate::{
    host::luks::{Luks, mapping},
    model::{
        capability::Content,
        encryption::Encryption,
        error::ModelError,
        id::VolumeId,
        passphrase::{Passphrase, Passphrases, Secret},
        record::Record,
    },
    storage::{
        filesystem,
        stack::{DeviceStack, layer::mapping_name},
    },
    work::tasks::{blocking, locked},
};

pub struct Unlocker {
    cx: Arc<NodeContext>,
    pub headers: HeaderReporter,
    /// The digest of the Secret that each open volume has followed last. kubelet repeats that Secret every minute.
    followed: Mutex<HashMap<VolumeId, String>>,
}

/// An encrypted volume, and the passphrases that have come for it.
pub struct Keys<'a> {
    record: &'a Record,
    passphrases: Passphrases,
    digest: String,
}

impl<'a> Keys<'a> {
    pub fn new(record: &'a Record, secret: &Secret) -> Result<Self> {
        let passphrases = Passphrases::parse(secret).map_err(|error| {
            let is_absent = secret.0.is_empty() && record.encryption().is_some_and(|it| it.stage_secret.is_none());
            let hint = if is_absent { "; its class or PersistentVolume must name a node-stage Secret" } else { "" };
            no_passphrase(record, format!("{error}{hint}"))
        })?;
        Ok(Self { record, passphrases, digest: secret.digest() })
    }

    fn none_opens(&self) -> NodeError {
        let problem = "has no passphrase that opens it; put the one that it had last, or that its source had, into \
                       previousPassphrases";
        no_passphrase(self.record, problem.into())
    }
}

fn no_passphrase(record: &Record, problem: String) -> NodeError {
    let secret = record.encryption().map(Encryption::describe_secret).unwrap_or_default();
    NodeError::NoPassphrase { volume: record.id().to_string(), secret, problem }
}

impl Unlocker {
    pub fn new(cx: &Arc<NodeContext>) -> Self {
        Self { cx: cx.clone(), headers: HeaderReporter::new(cx), followed: Mutex::default() }
    }

    /// Writes a header with a new data key, and unlocks the volume. Only the format mark may permit this call.
    pub async fn format(&self, keys: &Keys<'_>, stack: DeviceStack) -> Result<DeviceStack> {
        let (stack, record, passphrase) = (stack.locked().await?, keys.record, &keys.passphrases.current);
        // The volume's own sector size, so that whatever works on a plain volume works on this one.
        let (raw, header_size) = (stack.raw().clone(), record.identity.settings.header_size());
        let sector_size = blocking(move || raw.sector_size()).await?;
        Luks::format(&stack.raw().path(), passphrase.expose(), header_size.0, sector_size, COST).await?;
        let mut luks = read_header(record, &stack).await?;
        let (opening, name) = (luks.clone(), &record.identity.volume_name);
        let (opened, noted) =
            tokio::join!(open(&opening, keys), rotate(&mut luks, &keys.passphrases, Some(passphrase), name));
        self.note_outcome(keys, None);
        opened.and(noted.map_err(NodeError::from))?;
        Ok(stack.refreshed().await?)
    }

    /// Unlocks the volume, and makes its header follow the Secret. Changes nothing if no passphrase opens it.
    pub async fn unlock(&self, keys: &Keys<'_>, mut stack: DeviceStack, content: Content) -> Result<DeviceStack> {
        let record = keys.record;
        let mut luks = read_header(record, &stack).await?;
        let is_new_copy = record.origin().is_none() && Token::of(&luks.header).volume != record.identity.volume_name;
        // A split clone that was later made a mirror has another volume's header, and must not delay a failover.
        let needs_own_key = is_new_copy
            && record.identity.settings.split
            && self.cx.marks.peek(record.id()).await?.is_none_or(|mark| mark.reopened_at.is_none());
        if luks.header.is_reencrypting() || needs_own_key {
            stack = stack.locked().await?;
            self.renew_data_key(keys, &mut luks, needs_own_key).await?;
        }
        let opener = if stack.is_unlocked() {
            let opener = opener_of(&luks, &keys.passphrases, None).await?.ok_or_else(|| keys.none_opens())?;
            mapping::keep_open(&mapping_name(record.id())).await?;
            opener
        } else {
            open(&luks, keys).await?
        };
        let stack = stack.refreshed().await?;
        if is_new_copy && content_behind(record, &stack, content).await? == Content::Btrfs {
            filesystem::renew_btrfs_id_on(&stack).await?;
        }
        self.follow(keys, &mut luks, Some(opener)).await;
        Ok(stack)
    }

    /// Finishes a change of the data key that was cut short, and makes another if the volume `needs_own_key`.
    async fn renew_data_key(&self, keys: &Keys<'_>, luks: &mut Luks, needs_own_key: bool) -> Result<()> {
        let (record, passphrases) = (keys.record, &keys.passphrases);
        let (name, stop) = (&record.identity.volume_name, self.cx.stop_for(record.id()));
        if luks.header.is_reencrypting() {
            let opener = opener_of(luks, passphrases, None).await?.ok_or_else(|| keys.none_opens())?;
            luks.finish_reencryption(opener.expose(), &stop).await?;
            if Token::of(&luks.header).new_key_for.as_ref() == Some(name) {
                return Ok(());
            }
        }
        if needs_own_key {
            tracing::info!(volume = %record.id(), "rewriting the split clone under a data key of its own");
            // Rotation comes first, so that no old passphrase ever guards the new key.
            let source = Token::of(&luks.header).volume;
            let slot = rotate(luks, passphrases, None, &source).await?.ok_or_else(|| keys.none_opens())?;
            Token { new_key_for: Some(name.clone()), ..Token::of(&luks.header) }.write(luks).await?;
            luks.begin_reencryption(slot, passphrases.current.expose(), COST).await?;
            luks.finish_reencryption(passphrases.current.expose(), &stop).await?;
        }
        Ok(())
    }

    /// Makes the header of a volume that is in use follow `secret`, if that has changed. Unlike the other methods, this
    /// one takes the volume's lock itself. A failure goes into the record, and never to the caller.
    pub async fn follow_while_open(self: &Arc<Self>, id: &VolumeId, secret: &Secret) {
        let Some(record) =
            self.cx.store.cache().find(id).filter(|record| record.encryption().is_some() && record.is_managed())
        else {
            return;
        };
        if secret.0.is_empty() || locked(&self.followed).get(id) == Some(&secret.digest()) {
            return;
        }
        let (this, secret) = (self.clone(), secret.clone());
        let followed = self.cx.exclusively(id.to_string(), async move {
            let (id, keys) = (record.id().clone(), Keys::new(&record, &secret)?);
            if let Some(stack) = blocking(move || DeviceStack::find(&id)).await?.filter(DeviceStack::is_unlocked) {
                this.follow(&keys, &mut read_header(&record, &stack).await?, None).await;
            }
            Ok(())
        });
        match followed.await {
            // The lock is taken, and kubelet will call again.
            Ok(()) | Err(NodeError::Model(ModelError::Busy { .. })) => {}
            Err(error) => self.headers.rotated(id, Some(error.to_string())),
        }
    }

    pub fn forget(&self, id: &VolumeId) {
        locked(&self.followed).remove(id);
    }

    /// A header that cannot be written, as in a full pool, must not keep a pod from its data.
    async fn follow(&self, keys: &Keys<'_>, luks: &mut Luks, opener: Option<&Passphrase>) {
        if !keys.record.is_managed() {
            return;
        }
        match rotate(luks, &keys.passphrases, opener, &keys.record.identity.volume_name).await {
            Ok(slot) => self.note_outcome(keys, slot.is_none().then(|| keys.none_opens().to_string())),
            Err(error) => self.headers.rotated(keys.record.id(), Some(error.to_string())),
        }
    }

    /// Notes an outcome that another try with the same Secret would not change.
    fn note_outcome(&self, keys: &Keys<'_>, failure: Option<String>) {
        locked(&self.followed).insert(keys.record.id().clone(), keys.digest.clone());
        self.headers.rotated(keys.record.id(), failure);
    }
}

/// The filesystem of an unlocked volume. An import could only guess it.
pub async fn content_behind(record: &Record, stack: &DeviceStack, recorded: Content) -> Result<Content> {
    if recorded == Content::Block || !record.encryption().is_some_and(|encryption| encryption.imported) {
        return Ok(recorded);
    }
    let problem = "it holds no ext4, xfs or btrfs behind its header, and an import is never formatted";
    filesystem::identify(stack.top()).await?.ok_or_else(|| ModelError::wrong_use(record.id(), problem).into())
}

async fn read_header(record: &Record, stack: &DeviceStack) -> Result<Luks> {
    let problem = match Luks::read(&stack.raw().path()).await? {
        Some(luks) if luks.header.data_offset() == Some(record.identity.settings.header_size().0) => return Ok(luks),
        Some(_) => "its LUKS2 header is not the kind that it was made with; restore a saved one",
        None => "its LUKS2 header is lost, and Cistern never writes one over data; restore a saved one, or a snapshot",
    };
    Err(ModelError::wrong_use(record.id(), problem).into())
}

/// Opens the mapping, and returns the passphrase that did it.
async fn open<'a>(luks: &Luks, keys: &'a Keys<'_>) -> Result<&'a Passphrase> {
    for passphrase in keys.passphrases.all() {
        if luks.open(&mapping_name(keys.record.id()), passphrase.expose()).await? {
            return Ok(passphrase);
        }
    }
    Err(keys.none_opens())
}

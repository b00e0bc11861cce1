//! Staging: a volume's one real mount on this node, which its pods' mounts are bound to.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::Arc,
};

use super::{
    Stage,
    actual::Actual,
    ledger::{Entry, Role},
    points,
    standing::Sighting,
};
use crate::{
    host::{
        error::IoContext,
        mount_table::{self, Mount, MountTable},
        propagation,
    },
    model::{
        capability::{Access, Content},
        error::ModelError,
        grant::Grant,
        id::VolumeId,
        mount_options::MountOptions,
        nfs::NfsDirectory,
        parameters::Parameters,
        record::{Phase, Record, State, Storage},
        share,
        size::Bytes,
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::{Mark, MarkState},
        pool::NamedPool,
    },
    storage::{
        mount::{mount_device, mount_nfs},
        stack::{
            DeviceStack, {self},
        },
    },
    work::tasks::blocking,
};

impl Node {
    pub async fn stage(self: &Arc<Self>, mut request: Stage, caller: Option<i32>) -> Result<()> {
        let path = request.path.clone();
        blocking(move || propagation::check(&path, caller)).await?;
        self.hold_to_grant(&mut request).await?;
        // A transfer holds the lock for long, and this says more than "busy".
        if let Some(seen) = VolumeId::parse(&request.volume).and_then(|id| self.store.cache().get(id.key()))
            && seen.spec.intake.is_some()
        {
            self.record_to_stage(seen.id()).await?;
        }
        self.exclusively(request.volume.clone(), |node| async move {
            let (entry, mounted) = node.plan_staging(&request).await?;
            if let Some(seen) = mounted {
                return node.make_sound(&request, &entry, seen).await.map(drop);
            }
            let repeated =
                node.ledger.at(&entry.path).is_some_and(|noted| noted == entry && noted.role == Role::BlockStaging);
            let outcome = async {
                node.stage_new(&request, &entry).await?;
                node.fit(&request).await
            }
            .await;
            // After a final error kubelet sends no NodeUnstageVolume, so nothing may be left for it.
            if let Err(error) = &outcome
                && !repeated
                && let Err(rollback) = node.unstage_locked(entry.volume, entry.path).await
            {
                return Err(
                    ModelError::Waiting(format!("a failed staging to be undone ({error}; then {rollback})")).into()
                );
            }
            outcome
        })
        .await
    }

    /// It may be a copy that is larger than its source, or have grown while nothing had it mounted.
    pub(super) async fn fit(self: &Arc<Self>, Stage { volume, path, capability, .. }: &Stage) -> Result<()> {
        if capability.access == Access::Block || capability.options().read_only() {
            return Ok(());
        }
        let Err(error) = self.expand_locked(volume.clone(), path.clone(), Bytes(0)).await else { return Ok(()) };
        // A filesystem with errors cannot grow, and its data must stay in reach. NodeExpandVolume says why.
        match VolumeId::parse(volume) {
            Some(id) if self.marks.read(&id).await?.is_some_and(|mark| mark.fitted.is_some()) => {
                tracing::warn!(volume, "it keeps its old size: {error}");
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// The note that the staging gets, and its mount if the volume is already mounted that way.
    async fn plan_staging(self: &Arc<Self>, request: &Stage) -> Result<(Entry, Option<Sighting>)> {
        let (volume, path, options) = (request.volume.clone(), request.path.clone(), request.capability.options());
        let role = if request.capability.access == Access::Block { Role::BlockStaging } else { Role::Staging };
        self.on_host(move |node| {
            let entry = Entry::new(mount_table::resolve(&path)?, &volume, role, &options);
            let actual = Actual::read(&entry.volume, &node.ledger)?;
            if actual.has(&entry, options.read_only())? {
                return node.sight(&actual, &entry.volume, &entry.path).map(|seen| (entry.clone(), Some(seen)));
            }
            match actual.live(Role::Staging).first() {
                Some(other) => {
                    Err(ModelError::in_use(&entry.volume, format!("it is staged at {}", other.display())).into())
                }
                None => Ok((entry, None)),
            }
        })
        .await
    }

    pub(super) async fn stage_new(self: &Arc<Self>, request: &Stage, entry: &Entry) -> Result<()> {
        let Stage { volume, capability, context, .. } = request;
        let unsupported = |error: ModelError| ModelError::wrong_use(volume, error);
        if let Some(id) = share::client_of(volume) {
            capability.through_server().map_err(unsupported)?;
            return self.stage_claimed_share(&id, entry, capability.options()).await;
        }
        if let Some((id, _)) = Grant::parse_handle(volume) {
            let record = self.record_to_stage(&id).await?;
            return match &record.spec.storage {
                Storage::Nfs(directory) => self.stage_directory(&record, directory, entry, capability.options()).await,
                Storage::Local { .. } => self.stage_claimed_share(&id, entry, capability.options()).await,
            };
        }
        let Some(id) = VolumeId::parse(volume) else {
            let attributes = Parameters::parse(context)?;
            if !attributes.is_nfs() {
                return Err(ModelError::NoSuchVolume(volume.clone()).into());
            }
            capability.check_nfs().map_err(unsupported)?;
            let options = capability.options();
            if let Some((name, address)) = share::declared_server(volume, context, &options) {
                return self.stage_share(name, name, address, entry, &options).await;
            }
            let mode = attributes.mount_permissions()?;
            return self.stage_nfs(&attributes.nfs_source()?, entry, &options, mode).await;
        };
        let record = self.record_to_stage(&id).await?;
        record.check(capability).map_err(unsupported)?;
        match &record.spec.storage {
            Storage::Local { content, .. } => self.stage_local(&record, *content, entry, capability.options()).await,
            Storage::Nfs(directory) => self.stage_directory(&record, directory, entry, capability.options()).await,
        }
    }

    async fn stage_directory(
        self: &Arc<Self>,
        record: &Record,
        directory: &NfsDirectory,
        entry: &Entry,
        options: MountOptions,
    ) -> Result<()> {
        self.stage_nfs(&directory.source(), entry, &options, None).await?;
        self.note_directory_use(record, directory).await
    }

    pub(super) async fn record_to_stage(&self, id: &VolumeId) -> Result<Record> {
        let record = self.store.find(id).await?.filter(|_| !id.key().kind.is_snapshot());
        let record = record.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
        // This refusal is what makes a Provisional volume safe to delete.
        if (record.spec.state, record.status.phase) != (State::Kept, Phase::Ready) {
            let now = format!("{:?} and {:?}", record.spec.state, record.status.phase);
            return Err(ModelError::Waiting(format!("volume {id} to be Kept and Ready; it is {now}")).into());
        }
        if record.spec.fenced {
            return Err(ModelError::Waiting(format!("the move of volume {id} to end; see `kubectl get moves`")).into());
        }
        Ok(record.check_whole().and(record.check_not_replaced()).map(|()| record)?)
    }

    async fn stage_local(
        self: &Arc<Self>,
        record: &Record,
        content: Content,
        entry: &Entry,
        options: MountOptions,
    ) -> Result<()> {
        let id = record.id();
        if record.spec.node != self.name {
            return Err(NodeError::OnAnotherNode { volume: id.to_string(), node: record.spec.node.clone() });
        }
        if content == Content::Block {
            stack::settle(id).await?;
        }
        let pool = &self.pools.of(record)?;
        let stack = match record.spec.origin.as_ref().filter(|origin| !origin.managed) {
            Some(origin) => self.attach_unmanaged(pool, id, &origin.name).await?,
            None => DeviceStack::open(&*pool.storage, id).await?,
        };
        let pin = Arc::new(stack.pin().await?);
        self.format_if_new(pool, record, (&stack, &pin), content).await?;
        self.note_local_use(record).await?;

        let new_root = (record.spec.settings.root_mode.is_some() && !options.read_only()).then(|| entry.path.clone());
        let (entry, limits) = (entry.clone(), record.status.limits);
        self.on_host(move |node| {
            let (_pin, device) = (pin, stack.top());
            node.throttle.set(device, &limits)?;
            if content == Content::Block {
                // A bind of the node holds nothing open, so the device could vanish under a pod and come back as another.
                if device.is_detaching() {
                    return Err(ModelError::Busy {
                        volume: entry.volume,
                        with: "its device is still open from an earlier use",
                    }
                    .into());
                }
                return node.ledger.record(entry);
            }
            points::create_directory(&entry.path)?;
            node.ledger.record(entry.clone())?;
            mount_device(device, content, &entry.path, &options).map_err(NodeError::from)
        })
        .await?;
        match new_root {
            Some(root) => self.set_root_mode(record, root).await,
            None => Ok(()),
        }
    }

    async fn attach_unmanaged(&self, pool: &NamedPool, id: &VolumeId, name: &str) -> Result<DeviceStack> {
        let wanted = id.clone();
        if let Some(stack) = blocking(move || DeviceStack::find(&wanted)).await? {
            return Ok(stack);
        }
        let original = pool.unmanaged_lvs()?.attach(name).await?;
        // Its filesystem counts as fitted, whatever its size, so that nothing grows it.
        let sized = original.clone();
        let fitted = Some(Bytes(blocking(move || sized.size()).await?));
        self.marks.write(id, Mark { fitted, ..Mark::new(MarkState::Closed, String::new()) }).await?;
        DeviceStack::open_unmanaged(id, original).await.map_err(NodeError::from)
    }

    pub(super) async fn stage_nfs(
        self: &Arc<Self>,
        source: &str,
        entry: &Entry,
        options: &MountOptions,
        mode: Option<u32>,
    ) -> Result<()> {
        let noted = entry.clone();
        self.on_host(move |node| points::create_directory(&noted.path).and_then(|()| node.ledger.record(noted)))
            .await?;
        mount_nfs(source, &entry.path, options).await?;
        self.keep_root_open(&entry.volume, &entry.path).await;
        let Some(mode) = mode.filter(|_| !options.read_only()) else { return Ok(()) };
        let path = entry.path.clone();
        let Some(mount) = blocking::<_, NodeError>(move || Ok(MountTable::read()?.at(&path).cloned())).await? else {
            return Ok(());
        };
        let apply = move |mount: &Mount| {
            Ok(fs::set_permissions(&mount.point, Permissions::from_mode(mode)).doing("apply mountPermissions")?)
        };
        self.probes.run(mount, apply).await
    }
}

//! What a recovery writes for one volume or snapshot, as data. Does no I/O.

use std::fmt;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::binding::{Binding, Taken, Volumes};
use crate::{
    kube::{claims::bound_claim, owners::Owners, persistent_volume, tenure::tenure_of},
    model::annotations::SeenAnnotations,
    model::{
        claim::ClaimName,
        grant::{Grant, Right},
        handle::Handle,
        record::{Record, desired::State},
    },
};

/// What one volume or snapshot needs.
pub struct Step {
    /// The record as it is to be.
    pub(super) record: Record,
    pub(super) change: RecordChange,
    pub(super) volume: Option<VolumeChange>,
}

#[derive(PartialEq)]
pub(super) enum RecordChange {
    Nothing,
    NewRecord,
    /// The storage has turned up on another node than this one, which its record names.
    MovedFrom(String),
    /// A retired record goes back to Kept.
    Reinstated,
}

/// What becomes of the PersistentVolume.
pub(super) enum VolumeChange {
    New(Box<Binding>),
    Moved(Box<PersistentVolume>),
}

impl Step {
    pub(super) fn new(
        mut record: Record,
        change: RecordChange,
        owners: &Owners,
        volumes: &Volumes,
        taken: &mut Taken,
    ) -> Self {
        if change == RecordChange::NewRecord {
            let grants = grants_of(&record, volumes);
            record.edit_volume(|volume| {
                volume.grants = grants;
                // The label has the policies that the volume was made with, so its claim's are applied again.
                volume.annotations = Some(SeenAnnotations::default());
            });
        }
        let volume = match volumes.get(&record.id().to_string()) {
            Some(volume) => {
                record.desired.tenure = tenure_of(volume, &record);
                // After a failover, the label names the PersistentVolume that the volume had before.
                record.identity.volume_name = volume.name_any();
                record.identity.terms.attributes_class =
                    volume.spec.as_ref().and_then(|spec| spec.volume_attributes_class_name.clone());
                persistent_volume::other_node(volume, &record).map(|_| VolumeChange::Moved(volume.clone().into()))
            }
            None if record.id().is_snapshot() || !record.is_usable() => None,
            None => {
                record.desired.tenure.retain = true;
                Some(VolumeChange::New(taken.bind(&record, owners, change == RecordChange::NewRecord).into()))
            }
        };
        Self { record, change, volume }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { record, change, volume } = self;
        let record_part = match change {
            RecordChange::Nothing => None,
            RecordChange::Reinstated => Some("record no longer retired".into()),
            RecordChange::NewRecord if record.id().is_local() => {
                Some(format!("new record on node {}", record.placement.node))
            }
            RecordChange::NewRecord => Some("new record".into()),
            RecordChange::MovedFrom(old) => Some(format!("record moved from node {old} to {}", record.placement.node)),
        };
        let volume_part = volume.as_ref().map(|volume| match (volume, &record.identity.claim) {
            (VolumeChange::New(binding), Some(claim)) if binding.binds => {
                format!("new PersistentVolume {} for claim {claim}", binding.name)
            }
            (VolumeChange::New(binding), _) => format!("new PersistentVolume {}, released", binding.name),
            (VolumeChange::Moved(volume), _) if record.replication().is_some() => {
                format!("PersistentVolume {} freed from its node", volume.name_any())
            }
            (VolumeChange::Moved(volume), _) => {
                format!("PersistentVolume {} moved to node {}", volume.name_any(), record.placement.node)
            }
        });
        write!(f, "{}: {}", record.id(), record_part.into_iter().chain(volume_part).collect::<Vec<_>>().join("; "))
    }
}

/// Returns `old` with the node and allocation of `found`, and no longer retired.
pub(super) fn placed(old: &Record, found: &Record) -> Record {
    old.with(|record| {
        record.placement.node.clone_from(&found.placement.node);
        record.status.allocation.clone_from(&found.status.allocation);
        record.status.obstacle = None;
        if record.desired.state == State::Retired {
            record.desired.state = State::Kept;
        }
    })
}

/// Rebuilds a volume's grants from the PersistentVolumes. The grants start withdrawn, and the controller gives back
/// what both sides still agree on.
fn grants_of(record: &Record, volumes: &Volumes) -> Vec<Grant> {
    let from = record.identity.claim.clone().map(ClaimName::from).unwrap_or_default();
    let granted = volumes.iter().filter(|(handle, _)| Handle::parse(handle).is_grant_of(record.id()));
    let grant = |(_, volume): (_, &PersistentVolume)| {
        Some(Grant {
            claim: bound_claim(volume)?,
            volume_name: volume.name_any(),
            from: from.clone(),
            right: Right::Withdrawn,
            evict_until: None,
        })
    };
    granted.filter_map(grant).collect()
}

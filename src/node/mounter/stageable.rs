//! Reads a volume's record live before a new mount, and limits the request to what that record allows.

use super::request::Stage;
use crate::{
    model::{
        capability::{Access, Capability},
        error::ModelError,
        grant::Right,
        id::VolumeId,
        mount_key::MountKey,
        mount_options::MountOptions,
        record::{Record, desired::State, legs, placement::Storage, status::Phase},
        share::client_options,
    },
    node::error::Result,
    store::Store,
};

pub(super) async fn record_to_stage(store: &dyn Store, id: &VolumeId) -> Result<Record> {
    let record = store.find(id).await?.as_ref().map(legs::whole).filter(|_| !id.is_snapshot());
    let record = record.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
    check_stageable(&record)?;
    Ok(record)
}

fn check_stageable(record: &Record) -> Result<(), ModelError> {
    let (id, state, phase) = (record.id(), record.desired.state, record.status.phase);
    // This refusal is what makes a Provisional volume safe to delete.
    if (state, phase) != (State::Kept, Phase::Ready) {
        return Err(ModelError::Waiting(format!("volume {id} to be Kept and Ready; it is {state:?} and {phase:?}")));
    }
    if record.is_fenced() {
        return Err(ModelError::Waiting(format!("the move of volume {id} to end; see `kubectl get moves`")));
    }
    record.check_whole().and(record.check_not_replaced())
}

/// Narrows the request of a claim that shares another's volume to its grant. Any other request is left alone, and
/// causes no read.
pub(super) async fn limit_to_grant(store: &dyn Store, request: &mut Stage) -> Result<()> {
    let MountKey::Granted { volume, claim_uid } = &request.volume else { return Ok(()) };
    Ok(narrow_to_grant(&record_to_stage(store, volume).await?, claim_uid, &mut request.capability)?)
}

fn narrow_to_grant(record: &Record, claim_uid: &str, capability: &mut Capability) -> Result<(), ModelError> {
    let Access::Mount { options, .. } = &mut capability.access else {
        return Err(ModelError::wrong_use(record.id(), "it is shared over NFS, and cannot be a block device"));
    };
    *options = client_options(std::mem::take(options));
    if let Storage::Nfs(directory) = &record.placement.storage {
        // The owner's class says how to reach the export.
        let own = options.clone().only(|name| ["ro", "context"].contains(&name));
        *options = own.iter().fold(directory.mount_options.clone().without(&["context"]), MountOptions::with_default);
    }
    match record.grant(claim_uid).map_or(Right::Withdrawn, |grant| grant.right) {
        Right::Withdrawn => {
            let problem = "it is no longer shared with this claim; see the claim's events";
            return Err(ModelError::wrong_use(record.id(), problem));
        }
        Right::ReadOnly => capability.read_only = true,
        Right::ReadWrite => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        capability::Sharing,
        claim::{ClaimName, ClaimRef},
        grant::Grant,
    };

    type Change = fn(&mut Record);

    #[test]
    fn only_a_kept_ready_and_whole_volume_is_staged() {
        let kept = Record::example().with(|record| record.desired.state = State::Kept);
        assert!(check_stageable(&kept).is_ok());
        let changes: [(Change, &str); 6] = [
            (|record| record.desired.state = State::Provisional, "Provisional"),
            (Record::doom, "Doomed"),
            (|record| record.status.phase = Phase::Creating, "Creating"),
            (|record| record.edit_volume(|volume| volume.fenced = true), "the move"),
            (|record| record.edit_volume(|volume| volume.intake = Some(Box::default())), "to be filled"),
            (|record| record.edit_volume(|volume| volume.replaced_by.push(ClaimName::default())), "replaced"),
        ];
        for (change, words) in changes {
            assert!(check_stageable(&kept.with(change)).unwrap_err().to_string().contains(words), "{words}");
        }
    }

    #[test]
    fn a_claim_gets_no_more_than_its_grant() {
        let is_read_only = |right, claim_uid| {
            let claim = ClaimRef { namespace: "b".into(), name: "data".into(), uid: "uid".into() };
            let grant = Grant { claim, volume_name: "pv".into(), from: ClaimName::default(), right, evict_until: None };
            let record = Record::example().with(|record| record.edit_volume(|volume| volume.grants.push(grant)));
            let access = Access::Mount { fs_type: None, options: MountOptions::default(), group: None };
            let mut capability = Capability { access, sharing: Sharing::ManyNodes, read_only: false };
            narrow_to_grant(&record, claim_uid, &mut capability).ok().map(|()| capability.read_only)
        };
        assert_eq!(is_read_only(Right::ReadWrite, "uid"), Some(false));
        assert_eq!(is_read_only(Right::ReadOnly, "uid"), Some(true));
        assert_eq!(is_read_only(Right::Withdrawn, "uid"), None);
        assert_eq!(is_read_only(Right::ReadWrite, "another"), None);
    }
}

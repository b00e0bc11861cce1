//! The leak guard's decision, as a pure function.

use crate::{
    kube::claims::Claim,
    model::record::{Record, desired::State, status::Phase},
};

/// Returns what a Provisional record becomes, given its claim and the handle in the PersistentVolume of its name.
pub fn judge(record: &Record, claim: Option<&Claim>, handle: Option<&str>) -> State {
    let keep_if = |condition| if condition { State::Kept } else { State::Doomed };
    match (handle, claim) {
        (Some(handle), _) => keep_if(handle == record.id().to_string()),
        // The guard was not there to see the claim go, and a finished copy may by now be the last one.
        (None, None) => keep_if(record.identity.source.is_some() && record.status.phase == Phase::Ready),
        // The claim's PersistentVolume was deleted by force, and may be put back.
        (None, Some(claim)) if claim.bound_to.as_ref() == Some(&record.identity.volume_name) => {
            keep_if(record.status.phase == Phase::Ready)
        }
        (None, Some(claim)) if claim.is_settled() => State::Doomed,
        // There is no timeout: the provisioner may still save the PersistentVolume.
        (None, Some(_)) => State::Provisional,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(bound_to: Option<&str>, terminating: bool) -> Claim {
        let reference = Record::example().identity.claim.unwrap();
        Claim {
            annotations: [].into(),
            reference,
            terminating,
            terms: crate::model::claim::Terms::default(),
            bound_to: bound_to.map(String::from),
            finalizers: vec![],
            version: "1".into(),
            restored: None,
        }
    }

    #[test]
    fn a_persistent_volume_decides_whatever_the_claim_does() {
        let record = Record::example();
        for claim in [None, Some(claim(None, true)), Some(claim(Some("other"), false)), Some(claim(None, false))] {
            assert_eq!(judge(&record, claim.as_ref(), Some(&record.id().to_string())), State::Kept);
            assert_eq!(judge(&record, claim.as_ref(), Some("another-id")), State::Doomed);
        }
    }

    #[test]
    fn without_one_the_claim_decides() {
        let ready = Record::example();
        let unfinished = ready.with(|record| record.status.phase = Phase::Creating);
        let copy = |record: &Record| record.with(|record| record.identity.source = Some(record.id().clone()));
        let ours = Some(ready.identity.volume_name.as_str());
        for (record, claim, expected) in [
            (&ready, None, State::Doomed),
            (&copy(&ready), None, State::Kept),
            (&copy(&unfinished), None, State::Doomed),
            (&copy(&ready), Some(claim(None, true)), State::Doomed),
            (&ready, Some(claim(None, true)), State::Doomed),
            (&ready, Some(claim(Some("other"), false)), State::Doomed),
            (&ready, Some(claim(None, false)), State::Provisional),
            (&ready, Some(claim(ours, false)), State::Kept),
            (&ready, Some(claim(ours, true)), State::Kept),
            (&unfinished, Some(claim(ours, false)), State::Doomed),
        ] {
            assert_eq!(judge(record, claim.as_ref(), None), expected, "{claim:?}");
        }
    }
}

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

/// How long a volume keeps its room after its claim has given up its node, which keeps the scheduler from that node.
const HOLD_SECONDS: u64 = 300;

/// Whether the volume was never given out, and its claim no longer wants it. A copy may be the last, and waits for `judge`.
pub fn is_given_up(record: &Record, claim: Option<&Claim>, now: i64) -> bool {
    let is_wanted_here = claim.is_none_or(|claim| claim.selected_node.as_ref() == Some(&record.placement.node));
    let has_waited = record.held_since().is_some_and(|since| since.abs_diff(now) > HOLD_SECONDS);
    has_waited && !is_wanted_here && record.identity.source.is_none()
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
            selected_node: None,
            shared_volume: None,
        }
    }

    #[test]
    fn only_a_volume_that_was_never_given_out_is_given_up_with_its_node() {
        let (given_out, elsewhere) = (Record::example(), claim(None, false));
        let held = given_out.with(|record| record.edit_volume(|volume| volume.held_since = Some(1000)));
        let here = Claim { selected_node: Some(held.placement.node.clone()), ..claim(None, false) };
        let copy = held.with(|record| record.identity.source = Some(record.id().clone()));
        assert!(is_given_up(&held, Some(&elsewhere), 1301));
        assert!(!is_given_up(&held, Some(&elsewhere), 1300) && !is_given_up(&held, Some(&here), 9000));
        assert!(!is_given_up(&given_out, Some(&elsewhere), 9000) && !is_given_up(&copy, Some(&elsewhere), 9000));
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

//! What a mirror needs next, as a pure function of its record.

use crate::model::{
    id::VolumeId,
    intake::{Pass, Role},
    record::Record,
};

#[derive(Debug, PartialEq)]
pub enum Next {
    /// The mirror's agent, or that of another mirror of its round, is still working.
    Wait,
    /// The snapshot that the pass reads has yet to be taken.
    Open,
    /// The mirror is whole, and needs this checkpoint before anything more is written to it.
    Checkpoint(VolumeId),
    /// Another transfer may begin.
    Rest,
    Order(Box<Pass>),
}

pub fn next(record: &Record, is_to_be_promoted: bool) -> Next {
    let (Some(pass), Some(mirror)) = (record.pass(), record.mirror()) else { return Next::Rest };
    let is_done = record.passes().committed().is_some();
    let pending_checkpoint =
        pass.checkpoint.as_ref().filter(|checkpoint| is_done && mirror.whole.as_ref() != Some(*checkpoint));
    let as_it_is = || Next::Order(Pass::new(None, Role::Last).into());
    match (is_to_be_promoted, pending_checkpoint, &mirror.whole) {
        _ if pass.role == Role::Last => Next::Wait,
        (true, Some(_), _) => as_it_is(),
        // Only what a pass has written since needs to be undone, and on a thin pool only that is read.
        (true, None, Some(whole)) => {
            Next::Order(Pass { base: Some(record.id().clone()), ..Pass::new(Some(whole.clone()), Role::Last) }.into())
        }
        // The mirror was reestablished, and still has its own data.
        (true, None, None) if pass.from.is_none() && !pass.fresh => as_it_is(),
        (false, Some(checkpoint), _) => Next::Checkpoint(checkpoint.clone()),
        _ if pass.uncut.is_some() => Next::Open,
        _ if is_done => Next::Rest,
        _ => Next::Wait,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{
        capability::Content,
        id::{Kind, RecordKey},
        intake::{Intake, Mirror, Progress, new_snapshot_id},
        record::{
            identity::Identity,
            placement::{Placement, Storage},
        },
        size_range::SizeRange,
    };

    fn mirror(is_new: bool) -> Record {
        let (key, storage) =
            (RecordKey::for_request(Kind::Local, "m", None), Storage::Local { pool: None, content: Content::Block });
        let checkpoint = (!is_new).then(new_snapshot_id);
        let pass = Some(Pass { fresh: is_new, checkpoint, ..Pass::new(None, Role::Interim) });
        let intake = Some(Intake { pass, mirror: Some(Mirror::default()), ..Intake::default() }.into());
        let (identity, placement) =
            (Identity::new(VolumeId::generate(key), "m"), Placement { node: "b".into(), storage });
        Record::new(identity, placement, SizeRange::default())
            .with(|record| record.edit_volume(|volume| volume.intake = intake))
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        /// The source may die after any step, and the promotion must then give a state that once was whole.
        #[test]
        fn a_promotion_at_any_point_never_gives_a_torn_volume(is_new: bool, steps in 0..24) {
            let (mut record, mut is_whole, mut has_been_whole) = (mirror(is_new), !is_new, !is_new);
            for _ in 0..steps {
                let (step, pass) = (next(&record, false), record.pass().cloned().unwrap());
                let intake = record.intake_mut().unwrap();
                match step {
                    Next::Open => { intake.pass.as_mut().unwrap().uncut = None; is_whole = false; }
                    Next::Wait => {
                        is_whole |= pass.from.is_some();
                        has_been_whole |= is_whole;
                        record.status.progress = Some(Progress { pass: pass.token, done: true, ..Progress::default() }.into());
                    }
                    Next::Checkpoint(id) => {
                        prop_assert!(is_whole);
                        intake.mirror.as_mut().unwrap().whole = Some(id);
                    }
                    Next::Rest => {
                        let source = record.id().clone();
                        record.order(Pass { checkpoint: Some(new_snapshot_id()), ..Pass::through_snapshot(&source, Role::Interim) });
                        let pass = record.pass().unwrap();
                        prop_assert_eq!(pass.fresh, !has_been_whole);
                    }
                    Next::Order(_) => prop_assert!(false, "nobody asked for a promotion"),
                }
            }
            match next(&record, true) {
                Next::Order(pass) if pass.from.is_none() => prop_assert!(is_whole),
                Next::Order(pass) => prop_assert_eq!(&pass.from, &record.mirror().unwrap().whole),
                _ => prop_assert!(!has_been_whole),
            }
        }
    }
}

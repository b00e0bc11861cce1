//! What the reconciler does next with a record, as a pure function.

use crate::{
    model::{
        capability::Content,
        id::VolumeId,
        nfs::NfsDirectory,
        record::{Record, placement::Storage, provenance::Provenance, status::Phase},
        settings::Origin,
    },
    node::marks::mark::{Mark, MarkState},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// The record waits for the controller, or for nobody.
    Nothing,
    Create(Creation),
    /// Change a Ready volume's size, limits or label.
    Revise,
    /// Copy data into a Ready volume: a pass of a move or of a mirror.
    RunPass,
    /// Send a Ready snapshot to its backup target.
    Upload,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Creation {
    /// An empty local volume. A move or a mirror fills it once it is Ready.
    Allocate(Content),
    Import(Origin),
    /// An NFS directory, empty or as a copy.
    Directory(NfsDirectory),
    /// A snapshot, restore or clone within one pool.
    Copy {
        source: VolumeId,
        content: Content,
        first: CopyStep,
    },
    /// A restore or clone from another pool, or a restore from a backup.
    RemoteCopy(Content),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum CopyStep {
    /// The copy was finished, and may be in use, but etcd has taken its record back in time.
    Recognise { nonce: String },
    /// Throw away whatever exists of the copy, and fix its point in time.
    Snapshot,
    /// The point in time is fixed, and data may be left to copy.
    Fill,
}

/// Whether `next` looks at the mark. Reading a mark costs a flush.
pub(super) fn needs_mark(record: &Record) -> bool {
    let is_local_copy = record.id().is_local() && matches!(record.provenance(), Provenance::Copy(_));
    let is_being_made = record.needs_agent() && !record.is_doomed() && record.status.phase != Phase::Ready;
    is_local_copy && is_being_made && record.status.cut_at.is_none()
}

pub(super) fn next(record: &Record, mark: Option<&Mark>) -> Action {
    match record.status.phase {
        _ if !record.needs_agent() => Action::Nothing,
        _ if record.is_doomed() => Action::Remove,
        Phase::Ready if record.needs_revision() => Action::Revise,
        Phase::Ready if record.is_upload_due() => Action::Upload,
        Phase::Ready => Action::RunPass,
        _ => Action::Create(creation(record, mark)),
    }
}

fn creation(record: &Record, mark: Option<&Mark>) -> Creation {
    match (record.provenance(), &record.placement.storage) {
        (Provenance::Import(origin), _) => Creation::Import(origin.clone()),
        (_, Storage::Nfs(directory)) => Creation::Directory(directory.clone()),
        (Provenance::Empty | Provenance::Move | Provenance::Mirror(_), &Storage::Local { content, .. }) => {
            Creation::Allocate(content)
        }
        (Provenance::RemoteCopy(_), &Storage::Local { content, .. }) => Creation::RemoteCopy(content),
        (Provenance::Copy(source), &Storage::Local { content, .. }) => {
            let first = match mark {
                _ if record.status.cut_at.is_some() => CopyStep::Fill,
                Some(Mark { state: MarkState::Closed | MarkState::Formatting, nonce, .. }) => {
                    CopyStep::Recognise { nonce: nonce.clone() }
                }
                _ => CopyStep::Snapshot,
            };
            Creation::Copy { source: source.clone(), content, first }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        intake::{Intake, Pass, Role},
        record::{desired::State, status::Status},
        size::Bytes,
    };

    fn pending() -> Record {
        Record::example().with(|record| record.status = Status::default())
    }

    fn with_pass(record: &Record, pass: Pass) -> Record {
        let intake = Intake { pass: Some(pass), ..Intake::default() };
        record.with(|record| record.edit_volume(|volume| volume.intake = Some(intake.into())))
    }

    #[test]
    fn a_ready_volume_is_revised_before_it_is_filled_and_removed_before_either() {
        let ready = Record::example();
        assert_eq!(next(&ready, None), Action::Nothing);
        let filling = with_pass(&ready, Pass::new(None, Role::Interim));
        assert_eq!(next(&filling, None), Action::RunPass);
        let growing = filling.with(|record| record.desired.size.required = Bytes::MAX);
        assert_eq!(next(&growing, None), Action::Revise);
        assert_eq!(next(&growing.with(Record::doom), None), Action::Remove);
        assert_eq!(next(&growing.with(|record| record.desired.state = State::Retired), None), Action::Nothing);
    }

    #[test]
    fn a_share_is_removed_only_after_its_server() {
        let served = Record::example().with(|record| record.status.address = Some([10, 0, 0, 1].into()));
        assert_eq!(next(&served.with(Record::doom), None), Action::Nothing);
    }

    #[test]
    fn each_provenance_is_made_its_own_way() {
        let (source, allocate) = (Record::example().id().clone(), Action::Create(Creation::Allocate(Content::Ext4)));
        assert_eq!(next(&pending(), None), allocate);
        assert_eq!(next(&with_pass(&pending(), Pass::new(None, Role::Interim)), None), allocate);
        let origin = Origin { name: "old".into(), managed: true, expected: None };
        let import = pending().with(|record| record.edit_volume(|volume| volume.origin = Some(origin.clone())));
        assert_eq!(next(&import, None), Action::Create(Creation::Import(origin)));
        let clone = pending().with(|record| record.identity.source = Some(source.clone()));
        assert_eq!(next(&with_pass(&clone, Pass::through_snapshot(&source, Role::Last)), None), Action::Nothing);
        let remote = with_pass(&clone, Pass::new(Some(source), Role::Last));
        assert_eq!(next(&remote, None), Action::Create(Creation::RemoteCopy(Content::Ext4)));
    }

    #[test]
    fn a_copy_that_may_be_in_use_is_never_made_again() {
        let copy = pending().with(|record| record.identity.source = Some(record.id().clone()));
        let first = |record: &Record, state: Option<MarkState>| {
            let mark = state.map(|state| Mark::new(state, "n".into())).filter(|_| needs_mark(record));
            let Action::Create(Creation::Copy { first, .. }) = next(record, mark.as_ref()) else { panic!() };
            first
        };
        for unused in [None, Some(MarkState::Filling), Some(MarkState::Blank)] {
            assert_eq!(first(&copy, unused), CopyStep::Snapshot);
        }
        for finished in [MarkState::Closed, MarkState::Formatting] {
            assert_eq!(first(&copy, Some(finished)), CopyStep::Recognise { nonce: "n".into() });
        }
        assert_eq!(first(&copy.with(|record| record.status.cut_at = Some(1)), None), CopyStep::Fill);
    }
}

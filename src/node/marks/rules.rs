//! What a format mark permits, as pure functions of the mark and of the storage's own label.

use super::mark::{Mark, MarkState};
use crate::{
    model::{intake::Role, label::Label, orphan::Contents},
    storage::pool_status::StoredVolume,
};

/// What staging does with a volume whose mark is still open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formatting {
    /// The mark was made for other storage, and permits nothing.
    Ignore,
    /// Data is still being copied in, or the volume zeroed.
    Wait,
    /// Close the mark, and leave the bytes alone.
    Close,
    /// Run mkfs if the bytes at both ends are zeros, and otherwise close the mark.
    FormatIfBlank,
    /// An earlier mkfs was cut short. Run it again.
    Format,
}

/// `is_bare` says that the volume gets neither a filesystem nor a header.
pub fn formatting(mark: &Mark, stored: &StoredVolume, is_bare: bool) -> Formatting {
    match mark.state {
        _ if stored.nonce != mark.nonce => Formatting::Ignore,
        MarkState::Filling if stored.unfinished => Formatting::Wait,
        // The disks may have been used on another node since this process wrote the mark.
        _ if stored.holds_users_data() || is_bare => Formatting::Close,
        // Filling: record and label both say that the volume is whole, so the mark is a restored one.
        MarkState::Filling | MarkState::Blank => Formatting::FormatIfBlank,
        MarkState::Formatting => Formatting::Format,
        MarkState::Closed => Formatting::Close,
    }
}

/// Whether a pass may write to a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overwriting {
    /// The mark is open already.
    Open(Mark),
    /// The mark may be opened, in this state.
    Reopen(MarkState),
    /// The last pass has ended, and the record has not kept up.
    Closed,
    /// Nothing shows that the volume holds no data.
    Unmarked,
}

/// Decides whether a pass may write. `mark` must have the storage's nonce. `permission` is the intake's `reopened_at`,
/// which serves once.
pub fn overwriting(mark: Option<Mark>, stored: &StoredVolume, permission: Option<i64>, role: Role) -> Overwriting {
    // The mark may be a restored one, so the label of a used volume also says which permissions are spent.
    let spent = stored.reopened_at.filter(|_| stored.holds_users_data());
    let is_permitted = permission > mark.as_ref().and_then(|mark| mark.reopened_at).max(spent);
    match mark {
        // The label, which travels with the disks, says that no pod has used the volume since it was last opened.
        None if stored.unfinished => Overwriting::Reopen(MarkState::Filling),
        _ if is_permitted && role == Role::Last => Overwriting::Closed,
        Some(Mark { state: MarkState::Blank | MarkState::Formatting, .. }) if is_permitted => {
            Overwriting::Reopen(MarkState::Blank)
        }
        _ if is_permitted => Overwriting::Reopen(MarkState::Filling),
        Some(Mark { state: MarkState::Closed | MarkState::Formatting, .. }) => Overwriting::Closed,
        Some(open) => Overwriting::Open(open),
        None => Overwriting::Unmarked,
    }
}

/// What storage without a record may hold.
pub fn contents(label: &Label, mark: Option<&Mark>) -> Contents {
    match mark.filter(|mark| mark.nonce == label.nonce && !mark.staged).map(|mark| mark.state) {
        _ if label.used && !label.unfinished => Contents::Unknown,
        Some(MarkState::Filling) if label.unfinished => Contents::Unfinished,
        // The mark may be a restored one. A copy may be whole, and the bytes of any other volume will tell.
        Some(MarkState::Filling) if label.identity.source.is_some() => Contents::Unknown,
        Some(MarkState::Filling | MarkState::Blank) => Contents::Blank,
        None if label.unfinished => Contents::Suspect,
        Some(MarkState::Formatting | MarkState::Closed) | None => Contents::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use MarkState::{Blank, Closed, Filling};

    use super::*;
    use crate::model::record::Record;

    const STATES: [MarkState; 4] = [Filling, Blank, MarkState::Formatting, Closed];

    fn mark(state: MarkState) -> Mark {
        Mark::new(state, "n".into())
    }

    fn stored() -> StoredVolume {
        StoredVolume { nonce: "n".into(), ..StoredVolume::default() }
    }

    #[test]
    fn only_an_open_mark_of_unused_storage_leads_to_mkfs() {
        let decide = |stored: &StoredVolume, is_bare| STATES.map(|state| formatting(&mark(state), stored, is_bare));
        let fresh = [Formatting::FormatIfBlank, Formatting::FormatIfBlank, Formatting::Format, Formatting::Close];
        assert_eq!(decide(&stored(), false), fresh);
        assert_eq!(decide(&stored(), true), [Formatting::Close; 4]);
        assert_eq!(decide(&StoredVolume { used: true, ..stored() }, false), [Formatting::Close; 4]);
        assert_eq!(decide(&StoredVolume::default(), false), [Formatting::Ignore; 4]);
        assert_eq!(decide(&StoredVolume { unfinished: true, ..stored() }, false)[0], Formatting::Wait);
    }

    #[test]
    fn a_permission_to_overwrite_serves_once() {
        let decide = |mark, stored: &StoredVolume, permission| overwriting(mark, stored, permission, Role::Interim);
        let used = StoredVolume { used: true, ..stored() };
        assert_eq!(decide(Some(mark(Closed)), &used, None), Overwriting::Closed);
        assert_eq!(decide(Some(mark(Closed)), &used, Some(5)), Overwriting::Reopen(Filling));
        assert_eq!(decide(Some(Mark { reopened_at: Some(5), ..mark(Closed) }), &used, Some(5)), Overwriting::Closed);
        let spent_by_label = StoredVolume { reopened_at: Some(5), ..used.clone() };
        assert_eq!(decide(Some(mark(Closed)), &spent_by_label, Some(5)), Overwriting::Closed);
        assert_eq!(decide(Some(mark(Blank)), &stored(), Some(5)), Overwriting::Reopen(Blank));
        assert_eq!(overwriting(Some(mark(Closed)), &used, Some(5), Role::Last), Overwriting::Closed);
    }

    #[test]
    fn without_a_mark_only_an_unfinished_label_lets_a_pass_write() {
        assert_eq!(overwriting(None, &stored(), None, Role::Interim), Overwriting::Unmarked);
        let unfinished = StoredVolume { unfinished: true, ..stored() };
        assert_eq!(overwriting(None, &unfinished, None, Role::Last), Overwriting::Reopen(Filling));
        assert_eq!(overwriting(Some(mark(Filling)), &stored(), None, Role::Last), Overwriting::Open(mark(Filling)));
    }

    #[test]
    fn an_orphan_counts_as_empty_only_if_mark_and_label_agree() {
        let label = Label::new("default", &Record::example(), "n", 1);
        let decide = |label: &Label| STATES.map(|state| contents(label, Some(&mark(state))));
        assert_eq!(decide(&label), [Contents::Blank, Contents::Blank, Contents::Unknown, Contents::Unknown]);
        assert_eq!(decide(&Label { used: true, ..label.clone() }), [Contents::Unknown; 4]);
        assert_eq!(decide(&Label { nonce: "other".into(), ..label.clone() }), [Contents::Unknown; 4]);
        assert_eq!(contents(&label, Some(&Mark { staged: true, ..mark(Blank) })), Contents::Unknown);
        let unfinished = Label { unfinished: true, ..label };
        assert_eq!((decide(&unfinished)[0], contents(&unfinished, None)), (Contents::Unfinished, Contents::Suspect));
    }
}

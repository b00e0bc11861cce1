//! Brings labels up to date with what must outlast a restore of etcd or of the state directory: that the volume has
//! been used, and which cluster has it.

use std::sync::Arc;

use crate::{
    model::{
        id::VolumeId,
        label::{Label, Stamp},
        record::{Record, desired::State, placement::Storage},
    },
    node::{context::NodeContext, error::Result, marks::mark::Mark},
    storage::nfs::directory,
};

/// Whether the label of a volume that has its record here lacks something.
pub(super) async fn is_label_behind(cx: &NodeContext, record: &Record, label: &Label) -> bool {
    let Ok(stamp) = wanted_stamp(cx, record).await else { return false };
    stamp.is_some_and(|stamp| label.clone().stamped(stamp) != *label)
}

/// What the volume's label should say. `None` if the label is not this agent's to write now.
async fn wanted_stamp(cx: &NodeContext, record: &Record) -> Result<Option<Stamp>> {
    if !is_labelled_by(record, &cx.name) {
        return Ok(None);
    }
    let cluster = cx.membership.cluster();
    let mark = if mark_counts(record) { cx.marks.peek(record.id()).await? } else { None };
    Ok(Some(stamp_for(record, cluster, mark.as_ref())))
}

/// False for storage that is another agent's, is on its way in or out, or has no label.
fn is_labelled_by(record: &Record, node: &str) -> bool {
    record.placement.node == node && record.is_usable() && record.is_managed()
}

/// Whether the format mark says if the volume has been used. A volume that is being filled must not be labelled as
/// used.
fn mark_counts(record: &Record) -> bool {
    record.id().is_local() && record.intake().is_none()
}

fn stamp_for(record: &Record, cluster: Option<String>, mark: Option<&Mark>) -> Stamp {
    if !record.id().is_local() {
        // Any node may have mounted a Kept directory. Only a copy needs the stamp: any other starts empty.
        let used = record.identity.source.is_some() && record.desired.state == State::Kept;
        return Stamp { cluster, used, reopened_at: None };
    }
    let staged = mark.filter(|mark| mark.staged && mark_counts(record));
    Stamp { cluster, used: staged.is_some(), reopened_at: staged.and_then(|mark| mark.reopened_at) }
}

/// Brings one label up to date: that of storage which Cistern 0.1.0 made or used, which `cistern recover` took over, or
/// whose label could not be written. A failure is left to the next sweep.
pub(super) async fn catch_up_label(cx: Arc<NodeContext>, id: VolumeId) -> Result<()> {
    if let Err(error) = write_stamp(&cx, id.clone()).await {
        tracing::warn!(volume = %id, "its label is not up to date: {error}");
    }
    Ok(())
}

async fn write_stamp(cx: &NodeContext, id: VolumeId) -> Result<()> {
    let _lock = if id.is_local() { cx.locks.acquire(&id.to_string()).await? } else { cx.lock_label(&id).await? };
    let Some(record) = cx.store.find(&id).await? else { return Ok(()) };
    let Some(stamp) = wanted_stamp(cx, &record).await?.filter(|stamp| *stamp != Stamp::default()) else {
        return Ok(());
    };
    match &record.placement.storage {
        Storage::Local { .. } => cx.pools.of(&record)?.storage.stamp(&id, stamp).await?,
        Storage::Nfs(nfs) => {
            let write = move |root: &_, nfs: &_| {
                if stamp.used {
                    directory::note_use(root, nfs, &id)?;
                }
                directory::relabel(root, nfs, &id, |label| label.stamped(Stamp { used: false, ..stamp }))
            };
            cx.exports.with_root(nfs, write).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::id::{Kind, RecordKey},
        node::marks::mark::MarkState,
    };

    #[test]
    fn an_agent_labels_only_its_own_usable_storage() {
        let record = Record::example();
        assert!(is_labelled_by(&record, "node-1"));
        assert!(!is_labelled_by(&record, "node-2"));
        assert!(!is_labelled_by(&record.with(Record::doom), "node-1"));
    }

    #[test]
    fn a_local_volume_is_used_once_staged_but_not_while_it_is_filled() {
        let (record, unstaged) = (Record::example(), Mark::new(MarkState::Closed, "n".into()));
        let staged = Mark { staged: true, reopened_at: Some(5), ..unstaged.clone() };
        let stamp = |record: &Record, mark: Option<&Mark>| stamp_for(record, Some("c".into()), mark);
        let unused = Stamp { cluster: Some("c".into()), ..Stamp::default() };
        assert_eq!(stamp(&record, None), unused);
        assert_eq!(stamp(&record, Some(&unstaged)), unused);
        assert_eq!(stamp(&record, Some(&staged)), Stamp { used: true, reopened_at: Some(5), ..unused.clone() });
        let filling = record.with(|record| record.edit_volume(|volume| volume.intake = Some(Box::default())));
        assert_eq!(stamp(&filling, Some(&staged)), unused);
    }

    #[test]
    fn a_directory_is_stamped_as_used_only_if_it_is_a_kept_copy() {
        let is_used = |state, is_copy: bool| {
            let mut record = Record::example();
            record.identity.volume_id = VolumeId::generate(RecordKey::for_request(Kind::Nfs, "name", None));
            record.identity.source = is_copy.then(|| record.id().clone());
            record.desired.state = state;
            stamp_for(&record, None, None).used
        };
        assert!(is_used(State::Kept, true));
        assert!(!is_used(State::Provisional, true));
        assert!(!is_used(State::Kept, false));
    }
}

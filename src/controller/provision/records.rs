//! Makes new records. A repeated request joins the record that its first try made.

use super::scheduling::NfsRota;
use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        error::ModelError,
        id::{RecordKey, VolumeId},
        nfs::{NfsDirectory, OnDelete, SubDir},
        record::{
            Record,
            identity::{Group, Identity},
            placement::{Placement, Storage},
        },
        settings::Settings,
        size_range::SizeRange,
    },
    store::{Store, nodes::Nodes},
};

/// Inserts the record, or returns the one that has its name already.
pub(super) async fn create_or_join(store: &dyn Store, record: Record) -> Result<Record, ApiError> {
    let key = record.key().clone();
    match store.insert(record).await {
        Err(conflict @ ApiError::Conflict(_)) => store.get(&key).await?.ok_or(conflict),
        outcome => outcome,
    }
}

/// Whether the same CSI name is in use on the other kind of back end.
pub(super) fn exists_on_other_back_end(store: &dyn Store, key: &RecordKey) -> bool {
    store.cache().get(&RecordKey { kind: key.kind.on_other_back_end(), ..key.clone() }).is_some()
}

/// Returns an unsaved record with a new id.
pub(super) fn new_record(key: RecordKey, name: &str, node: String, size: SizeRange, storage: Storage) -> Record {
    Record::new(Identity::new(VolumeId::generate(key), name), Placement { node, storage }, size)
}

/// Returns an unsaved record for a snapshot of `source`. `nfs` is asked only if the source is an NFS volume.
pub(super) fn snapshot_record(
    nodes: &Nodes,
    nfs: &NfsRota,
    key: RecordKey,
    name: &str,
    source: &Record,
    group: Option<Group>,
) -> Result<Record> {
    source.check_managed("copied")?;
    let (node, storage) = match source.placement.storage.clone() {
        Storage::Local { content, .. } => {
            (source.placement.node.clone(), Storage::Local { pool: source.pool().map(String::from), content })
        }
        Storage::Nfs(_) if group.is_some() => {
            return Err(ModelError::wrong_use(
                source.id(),
                "the order of writes to an NFS volume cannot be kept across a group",
            )
            .into());
        }
        Storage::Nfs(directory) => {
            let sub_dir = SubDir::parse(&format!("snapshot-{}", key.name))?;
            (
                nfs.agent(nodes)?,
                Storage::Nfs(NfsDirectory {
                    sub_dir,
                    on_delete: OnDelete::Delete,
                    mount_permissions: None,
                    ..directory
                }),
            )
        }
    };
    let size = SizeRange { required: source.size(), limit: None };
    let Settings { individual, encryption, .. } = source.identity.settings.clone();
    let settings = Settings { individual, encryption, ..Settings::default() };
    let mut record = new_record(key, name, node, size, storage);
    record.identity = Identity { source: Some(source.id().clone()), group, settings, ..record.identity };
    record.desired.tenant = source.tenant().map(String::from);
    Ok(record)
}

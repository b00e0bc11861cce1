//! Removes the records that a backup tool has brought back without their status. Nothing can tell from such a record
//! whether its storage exists, so the storage's own label takes its place.

use kube::{Client, ResourceExt};

use crate::{
    admin::error::Result,
    kube::{
        api::{delete_exactly, list_all, patch_exactly},
        crds,
        finalizers::RECORD_FINALIZER,
        object::dynamic_api,
    },
    model::id::{Kind, RecordKey},
};

/// Returns the keys of those records.
pub async fn remove_records_without_status(client: &Client, dry_run: bool) -> Result<Vec<RecordKey>> {
    let mut keys = Vec::new();
    for kind in Kind::ALL {
        let api = dynamic_api(client, &crds::resource(kind), None);
        for object in list_all("records", &api, None).await?.iter().filter(|object| object.data["status"].is_null()) {
            keys.push(RecordKey { kind, name: object.name_any() });
            if !dry_run {
                let others: Vec<_> = object.finalizers().iter().filter(|name| *name != RECORD_FINALIZER).collect();
                patch_exactly("record", &api, object, serde_json::json!({"metadata": {"finalizers": others}})).await?;
                delete_exactly("record", &api, object, None).await?;
            }
        }
    }
    Ok(keys)
}

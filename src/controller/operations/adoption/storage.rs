//! Takes over the storage of another driver's volume, by importing it.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use kube::ResourceExt;

use super::{layout::Layout, plan::Plan};
use crate::{
    controller::{
        error::{ControllerError, Result},
        provision::{
            Provisioner,
            import::{Import, import_volume},
        },
    },
    model::{
        capability::Content,
        claim::Terms,
        error::ModelError,
        id::{Kind, RecordKey},
        limits::IoLimits,
        record::{Record, placement::Storage},
        settings::{Origin, Settings},
        size_range::SizeRange,
    },
    store::Store,
};

/// kubelet may need a moment to let go of an LV after its pod has gone.
const WHILE_IN_USE: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(2)).with_max_times(9);

/// Imports the storage, unless Cistern is only to mount it.
pub async fn take_over(provisioner: &Provisioner, plan: &Plan) -> Result<()> {
    let attempt = || async {
        if let Some(import) = import_of(plan)? {
            import_volume(provisioner, import).await?;
        }
        Ok(())
    };
    let is_in_use = |error: &ControllerError| error.to_string().contains("is in use");
    match attempt.retry(WHILE_IN_USE).sleep(tokio::time::sleep).when(is_in_use).await {
        Err(error) if is_in_use(&error) => {
            Err(ModelError::in_use(plan.original.name_any(), "something still has its LV open or mounted").into())
        }
        outcome => outcome,
    }
}

/// Reads the record that `take_over` makes. A doomed one counts as none.
pub async fn adopted_record(store: &dyn Store, plan: &Plan) -> Result<Option<Record>> {
    let kind = if matches!(plan.layout, Layout::LogicalVolume { .. }) { Kind::Local } else { Kind::Nfs };
    let record = store.get(&RecordKey::for_request(kind, &plan.original.name_any(), None)).await?;
    Ok(record.filter(|record| !record.is_doomed()))
}

/// Returns `None` if Cistern is only to mount the storage.
fn import_of(Plan { journal, original, claim, layout, .. }: &Plan) -> Result<Option<Import>> {
    let spec = original.spec.clone().unwrap_or_default();
    let (storage, name, size) = match layout {
        Layout::LogicalVolume { name, .. } => {
            // The agent finds out which filesystem the LV has.
            let content = if spec.volume_mode.as_deref() == Some("Block") { Content::Block } else { Content::Ext4 };
            (Storage::Local { pool: journal.spec.pool.clone(), content }, name.clone(), SizeRange::default())
        }
        Layout::Directory(directory) if !journal.spec.mount_only => {
            let capacity = spec.capacity.unwrap_or_default().remove("storage").unwrap_or_default().0;
            let required = capacity.parse().map_err(|problem| ModelError::invalid("its capacity", problem))?;
            (Storage::Nfs(directory.clone()), directory.sub_dir.to_string(), SizeRange { required, limit: None })
        }
        _ => return Ok(None),
    };
    Ok(Some(Import {
        name: original.name_any(),
        node: journal.spec.node.clone(),
        storage,
        origin: Origin { name, managed: true, expected: None },
        size,
        claim: claim.clone(),
        terms: Terms {
            storage_class: spec.storage_class_name,
            attributes_class: None,
            access_modes: spec.access_modes.unwrap_or_default(),
        },
        settings: Settings::default(),
        limits: IoLimits::default(),
    }))
}

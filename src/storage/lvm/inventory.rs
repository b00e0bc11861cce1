//! Lists the volumes of a pool by their tags, and mends tags that no longer make a label.

use super::{group::VolumeGroup, report::Volume, tags};
use crate::{
    model::{id::VolumeId, label::Label},
    storage::{
        error::Result,
        pool_status::{BadLabel, Inventory, LabelledVolume},
    },
};

/// `thin_pool` is empty for a thick pool.
pub(super) async fn inventory(group: &VolumeGroup, thin_pool: &str) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    for lv in group.latest().await?.volumes.iter().filter(|lv| lv.pool == thin_pool && !tags::is_deleted(&lv.tags)) {
        let Some(id) = VolumeId::parse(&lv.name) else { continue };
        match tags::decode(&lv.name, &lv.tags) {
            Some(label) if group.owns(lv) => inventory.volumes.push(LabelledVolume { label, size: Some(lv.size) }),
            _ => inventory.bad_labels.extend(problem_of(group, lv).map(|problem| BadLabel {
                volume: Some(id),
                size: Some(lv.size),
                problem: format!("logical volume {} {problem}", group.path(&lv.name)),
                is_damaged: group.owns(lv),
            })),
        }
    }
    Ok(inventory)
}

/// What is wrong with an LV that has a volume's name and no label of ours. `None` if it is another installation's.
fn problem_of(group: &VolumeGroup, lv: &Volume) -> Option<String> {
    if group.owns(lv) {
        Some("has damaged tags".into())
    } else if let Some(version) = tags::newer_version(&lv.tags) {
        Some(format!("has tags of version {version}; upgrade Cistern to read them"))
    } else {
        let tag = tags::installation(&group.installation);
        let problem = format!("has no label; if it is this installation's, give it the tag {tag}");
        tags::value(&lv.tags, tags::INSTALLATION).is_none().then_some(problem)
    }
}

/// See `Pool::mend`. A tag that says that the volume has been used stays.
pub(super) async fn mend(group: &VolumeGroup, label: &Label) -> Result<()> {
    let report = group.read().await?;
    let lv = group.existing(&report, label.id())?;
    if tags::decode(&lv.name, &lv.tags).is_some() {
        return Ok(());
    }
    group.retag(&lv.name, tags::to_set(&lv.tags, &tags::encode(label))).await
}

//! What only this node can see of its mounted volumes. The node's report passes it on to the controller.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::model::{activity::Activity, health::Condition, mount_key::MountKey};

#[derive(Default)]
pub struct MountHealth {
    conditions: watch::Sender<BTreeMap<String, String>>,
    activity: watch::Sender<Activity>,
}

impl MountHealth {
    pub fn conditions(&self) -> watch::Receiver<BTreeMap<String, String>> {
        self.conditions.subscribe()
    }

    pub fn activity(&self) -> watch::Receiver<Activity> {
        self.activity.subscribe()
    }

    pub(super) fn set_condition(&self, volume: &MountKey, condition: Condition) {
        self.conditions.send_if_modified(|conditions| match condition {
            Some(condition) => conditions.insert(volume.to_string(), condition.clone()) != Some(condition),
            None => conditions.remove(&volume.to_string()).is_some(),
        });
    }

    pub(super) fn set_activity(&self, activity: Activity) {
        self.activity.send_if_modified(|known| std::mem::replace(known, activity) != *known);
    }

    pub(super) fn set_used(&self, volume: &MountKey, percent: u8) {
        self.edit_quietly(|activity| _ = activity.used.insert(volume.to_string(), percent));
    }

    pub(super) fn forget(&self, volume: &MountKey) {
        self.set_condition(volume, None);
        self.edit_quietly(|activity| _ = activity.used.remove(&volume.to_string()));
    }

    /// The change goes out with the next report, so that a burst of calls causes no burst of reports.
    fn edit_quietly(&self, edit: impl FnOnce(&mut Activity)) {
        self.activity.send_if_modified(|activity| {
            edit(activity);
            false
        });
    }
}

//! What only this node can see of its mounted volumes. The node's report passes it on to the controller.

use std::{collections::BTreeMap, sync::Mutex};

use tokio::sync::watch;

use crate::{
    model::{health::Condition, mount_key::MountKey},
    work::tasks::locked,
};

#[derive(Default)]
pub struct MountHealth {
    conditions: watch::Sender<BTreeMap<String, String>>,
    /// How full each local filesystem is, in percent. A change triggers no report, and goes out with the next one.
    used: Mutex<BTreeMap<String, u8>>,
}

impl MountHealth {
    pub fn conditions(&self) -> watch::Receiver<BTreeMap<String, String>> {
        self.conditions.subscribe()
    }

    pub fn used(&self) -> BTreeMap<String, u8> {
        locked(&self.used).clone()
    }

    pub(super) fn set_condition(&self, volume: &MountKey, condition: Condition) {
        self.conditions.send_if_modified(|conditions| match condition {
            Some(condition) => conditions.insert(volume.to_string(), condition.clone()) != Some(condition),
            None => conditions.remove(&volume.to_string()).is_some(),
        });
    }

    pub(super) fn set_used(&self, volume: &MountKey, percent: u8) {
        locked(&self.used).insert(volume.to_string(), percent);
    }

    pub(super) fn forget(&self, volume: &MountKey) {
        self.set_condition(volume, None);
        locked(&self.used).remove(&volume.to_string());
    }
}

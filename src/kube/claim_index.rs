//! A cache of the cluster's claims, by name and by UID. The cache may lag behind the API server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{mpsc, watch};

use super::{claims::Claim, shared_watch::SharedWatch};
use crate::{model::claim::ClaimName, work::tasks::locked};

/// How long a look-up by UID waits for the watch to catch up with the caller.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// The default index follows no watch, and stays empty.
#[derive(Clone, Default)]
pub struct ClaimIndex {
    inner: Arc<Mutex<Inner>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Inner {
    by_name: HashMap<ClaimName, Arc<Claim>>,
    by_uid: HashMap<String, Arc<Claim>>,
    edit_subscribers: Vec<mpsc::UnboundedSender<ClaimName>>,
}

impl ClaimIndex {
    /// Returns an index that `claims` keeps up to date.
    pub fn following(claims: &mut SharedWatch<Arc<Claim>>) -> Self {
        let index = Self::default();
        let writer = index.clone();
        claims.subscribe(move |seen, claim| {
            let name = ClaimName { namespace: seen.namespace.clone().unwrap_or_default(), name: seen.name.clone() };
            writer.set(&name, claim);
        });
        index
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<Arc<Claim>> {
        locked(&self.inner).by_name.get(&ClaimName { namespace: namespace.into(), name: name.into() }).cloned()
    }

    /// Returns the claim with this UID, waiting briefly if the watch has not delivered it yet.
    pub async fn with_uid(&self, uid: &str) -> Option<Arc<Claim>> {
        let mut changed = self.changed.subscribe();
        let find = || locked(&self.inner).by_uid.get(uid).cloned();
        drop(tokio::time::timeout(CATCH_UP_TIMEOUT, changed.wait_for(|()| find().is_some())).await);
        find()
    }

    /// Returns the names of known claims as they are deleted, or their Cistern annotations change.
    pub fn follow_edits(&self) -> mpsc::UnboundedReceiver<ClaimName> {
        let (sender, receiver) = mpsc::unbounded_channel();
        locked(&self.inner).edit_subscribers.push(sender);
        receiver
    }

    fn set(&self, name: &ClaimName, claim: Option<&Arc<Claim>>) {
        let mut inner = locked(&self.inner);
        if let Some(before) = inner.by_name.remove(name) {
            inner.by_uid.remove(&before.reference.uid);
            if claim.is_none_or(|claim| claim.annotations != before.annotations) {
                inner.edit_subscribers.retain(|subscriber| subscriber.send(name.clone()).is_ok());
            }
        }
        if let Some(claim) = claim {
            inner.by_uid.insert(claim.reference.uid.clone(), claim.clone());
            inner.by_name.insert(name.clone(), claim.clone());
        }
        drop(inner);
        self.changed.send_replace(());
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PersistentVolumeClaim;

    use super::*;

    #[test]
    fn only_a_deletion_or_a_change_of_annotations_is_an_edit() {
        let index = ClaimIndex::default();
        let mut edits = index.follow_edits();
        let name = ClaimName { namespace: "team".into(), name: "db".into() };
        let plain = Claim::from(PersistentVolumeClaim::default());
        let bound = Claim { bound_to: Some("pv".into()), ..plain.clone() };
        let annotated = Claim { annotations: [("key".into(), "value".into())].into(), ..bound.clone() };
        for (claim, is_edit) in [(Some(plain), false), (Some(bound), false), (Some(annotated), true), (None, true)] {
            index.set(&name, claim.map(Arc::new).as_ref());
            assert_eq!(edits.try_recv().is_ok(), is_edit);
        }
        assert!(index.named("team", "db").is_none());
    }
}

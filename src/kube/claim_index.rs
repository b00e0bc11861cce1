//! The claims that the informer has seen, by name and by UID.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::watch;

use super::claims::Claim;
use crate::work::tasks::locked;

/// How long the informer may lag behind whoever has told of a claim.
const LAG: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct ClaimIndex {
    claims: Arc<Mutex<Claims>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Claims {
    by_name: HashMap<(String, String), Arc<Claim>>,
    by_uid: HashMap<String, Arc<Claim>>,
}

impl ClaimIndex {
    pub fn named(&self, namespace: &str, name: &str) -> Option<Arc<Claim>> {
        locked(&self.claims).by_name.get(&(namespace.into(), name.into())).cloned()
    }

    pub async fn with_uid(&self, uid: &str) -> Option<Arc<Claim>> {
        let (mut changed, find) = (self.changed.subscribe(), || locked(&self.claims).by_uid.get(uid).cloned());
        drop(tokio::time::timeout(LAG, changed.wait_for(|()| find().is_some())).await);
        find()
    }

    /// Returns what it was before.
    pub fn set(&self, namespace: String, name: String, claim: Option<Arc<Claim>>) -> Option<Arc<Claim>> {
        let mut claims = locked(&self.claims);
        let before = claims.by_name.remove(&(namespace.clone(), name.clone()));
        if let Some(before) = &before {
            claims.by_uid.remove(&before.reference.uid);
        }
        if let Some(claim) = claim {
            claims.by_uid.insert(claim.reference.uid.clone(), claim.clone());
            claims.by_name.insert((namespace, name), claim);
        }
        drop(claims);
        self.changed.send_replace(());
        before
    }
}

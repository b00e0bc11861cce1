//! A namespace, and the steps that scenarios take in one.

use serde_json::{Value, json};

use super::{
    Pod,
    api::{self, CLAIM, Kind, Objects, POD, SNAPSHOT},
    examples,
    objects::Edit,
};

#[derive(Clone, Copy)]
pub struct Namespace(pub &'static str);

impl Namespace {
    pub fn objects(self, kind: Kind) -> Objects {
        api::namespaced(self.0, kind)
    }

    #[track_caller]
    pub fn apply(self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.objects(Kind::of(&object)).apply(&object);
        }
    }

    /// A handle on a pod that need not exist yet.
    pub fn pod(self, name: &str) -> Pod {
        Pod { namespace: self, name: name.into() }
    }

    #[track_caller]
    pub fn await_pod(self, name: &str) -> Pod {
        self.objects(POD).await_condition(name, "Ready");
        self.pod(name)
    }

    /// Creates a pod, and waits until it is ready.
    #[track_caller]
    pub fn start_pod(self, pod: Value) -> Pod {
        let name = api::name_of(&pod).to_owned();
        self.apply([pod]);
        self.await_pod(&name)
    }

    /// Snapshots claims at the same time, each under the claim's name. Needs `examples::snapshot_classes`.
    #[track_caller]
    pub fn take_snapshots(self, claims: &[&str]) {
        self.apply(claims.iter().map(|claim| examples::snapshot_of(claim)));
        for claim in claims {
            self.objects(SNAPSHOT).await_field(claim, "/status/readyToUse", true);
        }
    }

    #[track_caller]
    pub fn request_size(self, claim: &str, size: &str) {
        self.objects(CLAIM).patch(claim, &json!({}).with_size(size));
    }

    #[track_caller]
    pub fn await_size(self, claim: &str, size: &str) {
        self.objects(CLAIM).await_field(claim, "/status/capacity/storage", size);
    }

    /// Deletes every object of these kinds, and waits until all are gone.
    #[track_caller]
    pub fn delete_all(self, kinds: &[Kind]) {
        api::delete_all_and_wait(&kinds.iter().map(|&kind| self.objects(kind)).collect::<Vec<_>>());
    }
}

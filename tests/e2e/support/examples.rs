//! The manual's manifests, from `deploy/examples`.

use serde_json::{Value, json};

use super::{
    NODE_1, lab,
    objects::{Edit, IMAGE, SIZE},
};

/// The `N` objects of an example. Claims get the class `thin` and the usual size, and pods run on the first node.
#[track_caller]
pub fn load<const N: usize>(name: &str) -> [Value; N] {
    let yaml = std::fs::read_to_string(lab::repo_path(&format!("deploy/examples/{name}.yaml"))).unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    <[Value; N]>::try_from(objects).expect("the example has another number of objects").map(for_the_lab)
}

fn for_the_lab(mut object: Value) -> Value {
    match object["kind"].as_str() {
        Some("PersistentVolumeClaim") => object.with_class("thin").with_size(SIZE),
        Some("Pod") => {
            object["spec"]["containers"][0]["image"] = IMAGE.into();
            object.on_node(NODE_1)
        }
        _ => object,
    }
}

pub fn snapshot_classes() -> [Value; 2] {
    load("snapshot-classes")
}

/// The snapshot has the claim's name.
pub fn snapshot_of(claim: &str) -> Value {
    let [snapshot] = load("snapshot");
    snapshot.named(claim).with_spec(json!({"source": {"persistentVolumeClaimName": claim}}))
}

/// The claim `restored`.
pub fn restore_of(snapshot: &str) -> Value {
    let [claim] = load("restore");
    claim.with_spec(json!({"dataSource": {"name": snapshot}}))
}

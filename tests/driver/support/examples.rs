//! The manual's manifests. They are compiled in, since the guest has no checkout.

use serde_json::Value;

use super::cluster::CLASS;

pub const ACROSS_NAMESPACES: &str = include_str!("../../../deploy/examples/across-namespaces.yaml");
pub const ALLOWANCE: &str = include_str!("../../../deploy/examples/allowance.yaml");
pub const ANNOTATIONS: &str = include_str!("../../../deploy/examples/annotations.yaml");
pub const IMPORT: &str = include_str!("../../../deploy/examples/import.yaml");
pub const SNAPSHOT_POLICY: &str = include_str!("../../../deploy/examples/snapshot-policy.yaml");

/// The objects of `example`, with the tests' class and size, and with each text of `changes` replaced.
#[track_caller]
pub fn objects<const N: usize>(example: &str, changes: &[(&str, &str)]) -> [Value; N] {
    let mut text = example.replace("cistern-local", CLASS).replace("cistern-nfs", CLASS).replace("10Gi", "16Mi");
    for &(old, new) in changes {
        assert!(text.contains(old), "the example lacks {old:?}");
        text = text.replace(old, new);
    }
    let found: Vec<Value> = text.split("\n---\n").map(|object| serde_saphyr::from_str(object).unwrap()).collect();
    found.try_into().unwrap()
}

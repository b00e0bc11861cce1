//! Tests that the stored samples in `tests/formats/v1` still read back whole. Samples of private types
//! are tested beside those types.

use std::{fs, path::PathBuf};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    host::document::{self, Document},
    kube::crds::{
        NodePools,
        mirrors::MirrorRelationship,
        operations::{Adoption, Move},
    },
    model::{agent_request::AgentRequest, handle::Handle, id::VolumeId, label::Label, nfs::Export, record::Record},
};

pub fn sample(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/formats/v1", name].iter().collect()
}

fn samples(directory: &str) -> Vec<(PathBuf, Value)> {
    let paths = document::list(&sample(directory)).unwrap();
    assert!(!paths.is_empty(), "{directory}");
    paths.into_iter().map(|path| (path.clone(), serde_json::from_slice(&fs::read(path).unwrap()).unwrap())).collect()
}

/// Fails if `new` lacks or changes anything in `old`. `new` may add fields, and may omit those that are null or false.
#[track_caller]
pub fn assert_keeps(old: &Value, new: &Value, place: &str) {
    match old {
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_keeps(value, &new[key], &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(items.len(), new.as_array().map_or(0, Vec::len), "{place}");
            for (index, item) in items.iter().enumerate() {
                assert_keeps(item, &new[index], place);
            }
        }
        Value::Bool(false) if new.is_null() => {}
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn reread<T: Serialize + DeserializeOwned>(old: &Value) -> Value {
    json!(serde_json::from_value::<T>(old.clone()).unwrap())
}

fn assert_documents_open<T: Document>(directory: &str) {
    for (path, old) in samples(directory) {
        let read = document::read::<T>(&path).unwrap().unwrap();
        let mut new = json!(read);
        new["version"] = read.version().into();
        assert_keeps(&old, &new, &path.display().to_string());
    }
}

#[test]
fn files_read_back_whole() {
    assert_documents_open::<Record>("state/records");
    assert_documents_open::<Export>("state/exports");
    assert_documents_open::<Label>("pool");
    assert_documents_open::<Label>("labels");
}

#[test]
fn api_objects_read_back_whole() {
    for (path, old) in samples("cluster") {
        let new = match old["kind"].as_str().unwrap() {
            "NodePools" => reread::<NodePools>(&old),
            "MirrorRelationship" => reread::<MirrorRelationship>(&old),
            "Adoption" => reread::<Adoption>(&old),
            "Move" => reread::<Move>(&old),
            _ => reread::<Record>(&old),
        };
        for part in ["spec", "status"] {
            assert_keeps(&old[part], &new[part], &format!("{} {part}", path.display()));
        }
    }
}

/// A 0.1.0 agent ignores a request that has an unknown field.
#[test]
fn an_ordinary_agent_request_has_exactly_its_old_form() {
    let old: Value = serde_json::from_slice(&fs::read(sample("errand.json")).unwrap()).unwrap();
    assert_eq!(reread::<AgentRequest>(&old), old);
}

#[test]
fn handles_keep_their_meaning() {
    let text = fs::read_to_string(sample("handles.txt")).unwrap();
    let [granted, claimed, backing] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(matches!(Handle::parse(granted), Handle::Granted { .. }));
    assert_eq!(Handle::parse(granted).to_string(), granted);
    let id = VolumeId::parse(claimed).filter(VolumeId::is_share).unwrap();
    assert_eq!(Handle::Backing(id.clone()).to_string(), backing);
    assert_eq!(Handle::parse(backing), Handle::Backing(id));
}

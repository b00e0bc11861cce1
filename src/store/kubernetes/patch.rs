//! The merge patch that writes a record whole.
//!
//! A merge patch keeps the fields that a newer Cistern has added, which a replacement would drop. But it also keeps a
//! field that this Cistern leaves out because it is empty. So every field of the schema that the record lacks is sent
//! as null.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde_json::{Value, json};

use crate::{kube::crds::record_schema, model::record::Record};

static RECORD_FIELDS: LazyLock<Fields> = LazyLock::new(|| record_schema().map(Fields::of).unwrap_or_default());

/// The names of an object's fields, each with its own fields.
#[derive(Default)]
struct Fields(BTreeMap<String, Fields>);

impl Fields {
    fn of(schema: JSONSchemaProps) -> Self {
        Self(schema.properties.into_iter().flatten().map(|(name, field)| (name, Self::of(field))).collect())
    }

    fn null_the_absent(&self, value: &mut Value) {
        let Value::Object(object) = value else { return };
        for (name, fields) in &self.0 {
            fields.null_the_absent(object.entry(name).or_insert(Value::Null));
        }
    }
}

pub fn whole_patch(record: &Record) -> Value {
    let mut patch = json!(record);
    RECORD_FIELDS.null_the_absent(&mut patch);
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_fields_are_cleared_at_every_depth() {
        let patch = whole_patch(&Record::example().with(|record| record.desired.size.limit = None));
        for path in ["/spec/fenced", "/spec/examiners", "/spec/size/limit", "/status/address", "/status/limits"] {
            assert_eq!(patch.pointer(path), Some(&Value::Null), "{path}");
        }
        assert_eq!(patch["spec"]["state"], "Provisional");
        assert_eq!(patch.as_object().unwrap().keys().collect::<Vec<_>>(), ["spec", "status"]);
    }
}

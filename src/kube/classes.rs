//! Live reads of StorageClasses.

use k8s_openapi::api::{core::v1::TopologySelectorTerm, storage::v1::StorageClass};
use kube::{Api, Client};

use super::{
    api::{call, unless_gone},
    error::Result,
};
use crate::model::{claim::Terms, names::is_plain_name, node::Topology};

pub async fn class_named(client: &Client, name: &str) -> Result<Option<StorageClass>> {
    call("read class", name, unless_gone(Api::all(client.clone()).get(name))).await
}

/// The class that a claim asks for. A tenant can write any text there, and what is no name has no class.
pub async fn class_of(client: &Client, terms: &Terms) -> Result<Option<StorageClass>> {
    match terms.storage_class.as_ref().filter(|name| is_plain_name(name, 253)) {
        Some(name) => class_named(client, name).await,
        None => Ok(None),
    }
}

/// The places to which the claim's class keeps its volumes; none if they may be anywhere. With strict topology the
/// provisioner tells only of the pod's node.
pub async fn allowed_topologies(client: &Client, terms: &Terms) -> Result<Vec<Topology>> {
    let allowed = class_of(client, terms).await?.and_then(|class| class.allowed_topologies);
    Ok(allowed.iter().flatten().flat_map(places_of).collect())
}

/// Each way to choose one value for every key of the term.
fn places_of(term: &TopologySelectorTerm) -> Vec<Topology> {
    term.match_label_expressions.iter().flatten().fold(vec![Topology::new()], |places, wanted| {
        let with = |place: &Topology, value: &String| {
            place.clone().into_iter().chain([(wanted.key.clone(), value.clone())]).collect()
        };
        places.iter().flat_map(|place| wanted.values.iter().map(|value| with(place, value))).collect()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_term_needs_all_of_its_keys_and_any_of_their_values() {
        let keys = json!([{"key": "zone", "values": ["a", "b"]}, {"key": "rack", "values": ["1"]}]);
        let places = places_of(&from_value(json!({"matchLabelExpressions": keys})).unwrap());
        assert_eq!(json!(places), json!([{"zone": "a", "rack": "1"}, {"zone": "b", "rack": "1"}]));
    }
}

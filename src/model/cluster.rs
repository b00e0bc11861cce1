//! Which cluster a piece of storage belongs to, as a pure function of its label.
//!
//! A cluster that loses etcd comes back with a new identity, so its own old storage and a neighbour's look alike.
//! Two facts tell them apart: the clusters that a node has served, and the time at which storage was made.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::label::Label;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterId {
    /// The UID of the namespace `kube-system`, or a random name for `standalone`.
    pub uid: String,
    /// When the cluster was created, in Unix seconds.
    pub created_at: i64,
}

/// The cluster that a node serves, and those that it served before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub current: ClusterId,
    /// For each earlier cluster's UID, when the node noticed that it had left, in Unix seconds.
    pub earlier: BTreeMap<String, i64>,
}

/// The cluster that the storage belongs to, by its label. ThisCluster: this one. Unmarked: none is named, as in Cistern
/// 0.1.0. EarlierCluster: one that this node or its disks have left. UnknownCluster: one that may or may not still run.
/// LiveCluster: one that has made storage while this cluster existed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Owner {
    ThisCluster,
    #[default]
    Unmarked,
    EarlierCluster,
    UnknownCluster,
    LiveCluster,
}

impl Owner {
    /// Whether the label names a cluster other than this one.
    pub fn is_foreign(self) -> bool {
        !matches!(self, Self::ThisCluster | Self::Unmarked)
    }
}

impl Membership {
    /// The membership of a node that had `before`, and at the time `now` finds itself in `current`.
    pub fn join(before: Option<Self>, current: ClusterId, now: i64) -> Self {
        let Some(Self { current: left, mut earlier }) = before else {
            return Self { current, earlier: BTreeMap::new() };
        };
        earlier.insert(left.uid, now);
        earlier.remove(&current.uid);
        Self { current, earlier }
    }

    /// The owner of each label. Labels are judged together, since one recent volume shows that its
    /// whole cluster is alive.
    pub fn owners(&self, labels: &[&Label]) -> Vec<Owner> {
        let is_recent = |label: &&&Label| {
            let left_at = label.cluster.as_ref().and_then(|uid| self.earlier.get(uid));
            label.made_at > *left_at.unwrap_or(&self.current.created_at)
        };
        let live: HashSet<&String> =
            labels.iter().filter(is_recent).filter_map(|label| label.cluster.as_ref()).collect();
        let owner = |label: &&Label| match &label.cluster {
            None => Owner::Unmarked,
            Some(uid) if *uid == self.current.uid => Owner::ThisCluster,
            Some(uid) if live.contains(uid) => Owner::LiveCluster,
            Some(uid) if self.earlier.contains_key(uid) || label.id().is_local() => Owner::EarlierCluster,
            Some(_) => Owner::UnknownCluster,
        };
        labels.iter().map(owner).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        id::{Kind, RecordKey, VolumeId},
        orphan::OrphanStorage,
    };

    fn cluster(uid: &str, created_at: i64) -> ClusterId {
        ClusterId { uid: uid.into(), created_at }
    }

    #[test]
    fn a_predecessor_is_told_from_a_neighbour() {
        let first = Membership::join(None, cluster("old", 0), 0);
        let membership = Membership::join(Some(first), cluster("new", 100), 200);
        let cases = [
            (Kind::Nfs, Some("new"), 300, Owner::ThisCluster),
            (Kind::Nfs, None, 300, Owner::Unmarked),
            (Kind::Nfs, Some("old"), 150, Owner::EarlierCluster),
            (Kind::Local, Some("quiet"), 50, Owner::EarlierCluster),
            (Kind::Nfs, Some("quiet"), 50, Owner::UnknownCluster),
            (Kind::Nfs, Some("busy"), 50, Owner::LiveCluster),
            (Kind::Nfs, Some("busy"), 150, Owner::LiveCluster),
        ];
        let labels = cases.map(|(kind, uid, made_at, _)| Label {
            identity: crate::model::record::identity::Identity::new(
                VolumeId::generate(RecordKey::for_request(kind, "name", None)),
                "name",
            ),
            cluster: uid.map(String::from),
            made_at,
            ..OrphanStorage::example().label
        });
        assert_eq!(membership.owners(&labels.each_ref()), cases.map(|case| case.3));
    }

    #[test]
    fn looking_again_changes_nothing_and_a_node_can_return() {
        let second = Membership::join(Some(Membership::join(None, cluster("a", 0), 1)), cluster("b", 0), 2);
        assert_eq!(Membership::join(Some(second.clone()), cluster("b", 0), 3), second);
        assert_eq!(Membership::join(Some(second), cluster("a", 0), 4).earlier, [("b".into(), 4)].into());
    }
}

//! Finds storage that has no record and records that have no owner, as a pure function. Used by the controller's report
//! and by `cistern orphans`.

use std::collections::{BTreeMap, HashMap};

use super::owners::Owners;
use crate::model::{
    cluster::Owner,
    id::VolumeId,
    node::NodeReport,
    orphan::Contents,
    record::{Record, desired::State, status::Phase},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// Storage with no record, which nothing in the cluster names.
    NoRecord,
    /// Storage with no record, which a PersistentVolume, a claim or a pod still has.
    RecordLost,
    /// Storage whose record is on another node.
    Moved,
    /// A record with neither claim nor PersistentVolume, or a snapshot with no VolumeSnapshotContent.
    NoOwner,
    /// Storage of another cluster that is running. Listed, but raises no event or metric.
    OtherCluster,
}

impl Problem {
    /// The problems that have a metric.
    pub const ALL: [Self; 4] = [Self::NoRecord, Self::RecordLost, Self::Moved, Self::NoOwner];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoRecord => "NoRecord",
            Self::RecordLost => "RecordLost",
            Self::Moved => "Moved",
            Self::NoOwner => "NoOwner",
            Self::OtherCluster => "OtherCluster",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Orphan {
    pub problem: Problem,
    /// The record, or for storage without one, the record that it would have.
    pub record: Record,
    pub contents: Contents,
    /// The orphan may hold data, and its PersistentVolume names other storage. After etcd is restored to before a move,
    /// that other storage is gone.
    pub has_rival: bool,
    /// The orphan has no record and may hold data, and a claim exists with the name of the one that it was made for.
    pub has_heir: bool,
    pub owner: Owner,
}

/// What `cistern orphans --delete` may do with an orphan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Deletable,
    /// The orphan is retained, may be a claim's only data, is not known to be this cluster's, or is a snapshot, whose
    /// deletion policy is not known once its VolumeSnapshotContent has gone.
    OnlyByName,
    Recover,
}

impl Orphan {
    pub fn id(&self) -> &VolumeId {
        self.record.id()
    }

    pub fn fate(&self) -> Fate {
        let is_whole_snapshot =
            self.id().is_snapshot() && !matches!(self.contents, Contents::Suspect | Contents::Unfinished);
        match self.problem {
            Problem::RecordLost | Problem::Moved => Fate::Recover,
            _ if self.record.desired.tenure.retain || is_whole_snapshot || self.has_rival => Fate::OnlyByName,
            _ if self.has_heir || self.owner != Owner::ThisCluster => Fate::OnlyByName,
            Problem::NoRecord | Problem::NoOwner | Problem::OtherCluster => Fate::Deletable,
        }
    }

    pub fn advice(&self) -> &'static str {
        match (self.fate(), self.contents) {
            (Fate::Recover, _) => "still wanted; run `cistern recover`",
            (Fate::OnlyByName, _) if self.owner == Owner::EarlierCluster => {
                "from an earlier cluster; run `cistern recover`, or delete it by its id"
            }
            (Fate::OnlyByName, _) if self.owner.is_foreign() => "another cluster's; deleted only by its id",
            (Fate::OnlyByName, _) if self.record.desired.tenure.retain => "retained; deleted only by its id",
            (Fate::OnlyByName, _) if self.has_rival => "its claim has another volume; deleted only by its id",
            (Fate::OnlyByName, _) if self.has_heir => {
                "a claim has its name; run `cistern recover`, or delete it by its id"
            }
            (Fate::OnlyByName, _) if self.owner == Owner::Unmarked => "its cluster is unknown; deleted only by its id",
            (Fate::OnlyByName, _) => "a snapshot; deleted only by its id",
            (Fate::Deletable, Contents::Unknown) => "may hold data",
            (Fate::Deletable, Contents::Blank) => "never formatted",
            (Fate::Deletable, Contents::Suspect | Contents::Unfinished) => "never finished",
        }
    }
}

/// Whether any node reports the volume as mounted by a pod.
pub fn is_published(reports: &BTreeMap<String, NodeReport>, id: &VolumeId) -> bool {
    reports.values().any(|report| report.published.contains(&id.to_string()))
}

/// Returns the orphans in order of id. `reports` may be older than `records`.
pub fn find<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    reports: &BTreeMap<String, NodeReport>,
    owners: &Owners,
) -> Vec<Orphan> {
    let recorded: HashMap<&VolumeId, &Record> = records.into_iter().map(|record| (record.id(), record)).collect();
    let orphan = |problem, record: Record, contents| {
        let has_rival = contents == Contents::Unknown && owners.has_volume_named(&record.identity.volume_name);
        Orphan { problem, record, contents, has_rival, has_heir: false, owner: Owner::ThisCluster }
    };
    let mut orphans = BTreeMap::new();
    for &record in recorded.values() {
        let is_owned = || match record.serves() {
            Some(served) => recorded.contains_key(served),
            // A backup outlives its VolumeSnapshotContent, and so does a snapshot that a backup tool keeps.
            None if record.upload().is_some() && record.is_usable() && record.obstacle().is_none() => true,
            None if record.id().is_snapshot() && record.desired.tenure.retain => true,
            None => owners.own(record) != Some(false),
        };
        if matches!(record.desired.state, State::Kept | State::Retired) && !is_owned() {
            let contents = if record.status.phase == Phase::Failed { Contents::Unfinished } else { Contents::Unknown };
            orphans.insert(record.id(), orphan(Problem::NoOwner, record.clone(), contents));
        }
    }
    for (node, report) in reports {
        for storage in &report.sweep.orphans {
            let record = storage.record(node);
            let problem = match recorded.get(storage.id()) {
                // A leg that was retired with its node, which has come back.
                Some(found) if found.replication().is_some() && !found.is_on(node) => Problem::NoRecord,
                Some(found) if found.id().is_local() && !found.is_on(node) => Problem::Moved,
                Some(_) => continue,
                None if owners.own(&record) == Some(true) || is_published(reports, storage.id()) => Problem::RecordLost,
                None if storage.owner == Owner::LiveCluster => Problem::OtherCluster,
                None => Problem::NoRecord,
            };
            let has_heir = storage.heir().is_some_and(|claim| owners.namesake(claim).is_some());
            orphans.insert(
                storage.id(),
                Orphan { has_heir, owner: storage.owner, ..orphan(problem, record, storage.contents) },
            );
        }
    }
    orphans.into_values().collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::model::{
        id::{Kind, RecordKey},
        orphan::OrphanStorage,
    };

    fn judge(records: &[Record], orphan_on: Option<&str>, owners: &Owners) -> Vec<(Problem, Fate)> {
        let mut report = NodeReport::default();
        report.sweep.orphans.push(OrphanStorage::example());
        let reports = orphan_on.map(|node| (node.into(), report)).into_iter().collect();
        find(records, &reports, owners).iter().map(|orphan| (orphan.problem, orphan.fate())).collect()
    }

    #[test]
    fn only_what_nothing_names_and_nobody_retains_is_deletable() {
        let kept = Record::example().with(|record| record.desired.state = State::Kept);
        let (nobody, node) = (Owners::default(), kept.placement.node.clone());
        let volume = Owners { names: [(kept.id().to_string(), String::new())].into(), ..Owners::default() };
        let retained = [kept.with(|record| record.desired.tenure.retain = true)];
        let kept = [kept];
        assert_eq!(judge(&[Record::example()], None, &nobody), [], "the leak guard has it");
        assert_eq!(judge(&kept, None, &nobody), [(Problem::NoOwner, Fate::Deletable)]);
        assert_eq!(judge(&retained, None, &nobody), [(Problem::NoOwner, Fate::OnlyByName)]);
        assert_eq!(judge(&kept, Some(&node), &volume), [], "the report is merely old");
        assert_eq!(judge(&[], Some(&node), &nobody), [(Problem::NoRecord, Fate::Deletable)]);
        assert_eq!(judge(&[], Some(&node), &volume), [(Problem::RecordLost, Fate::Recover)]);
        assert_eq!(judge(&kept, Some("another"), &nobody), [(Problem::Moved, Fate::Recover)]);
    }

    #[test]
    fn what_is_not_known_to_be_this_clusters_goes_only_by_name() {
        for owner in [Owner::Unmarked, Owner::EarlierCluster, Owner::UnknownCluster, Owner::LiveCluster] {
            let mut report = NodeReport::default();
            report.sweep.orphans.push(OrphanStorage { owner, ..OrphanStorage::example() });
            let found = find([], &[("node".into(), report)].into(), &Owners::default());
            assert_eq!(found[0].fate(), Fate::OnlyByName, "{owner:?}");
        }
    }

    #[test]
    fn a_directory_is_wanted_while_any_persistent_volume_mounts_a_part_of_it() {
        let record: Record = serde_json::from_str(include_str!("../../tests/formats/v1/nfs-record.json")).unwrap();
        let crate::model::record::placement::Storage::Nfs(directory) = record.placement.storage.clone() else {
            unreachable!()
        };
        let records = [record.with(|record| record.desired.state = State::Kept)];
        let mounting = |path| judge(&records, None, &Owners { directories: vec![path], ..Owners::default() }).len();
        assert_eq!((mounting(directory.path().join("inner")), mounting(directory.path().with_extension("2"))), (0, 1));
    }

    #[test]
    fn a_snapshot_is_judged_only_when_its_owners_can_be_read() {
        let snapshot = Record::example().with(|record| {
            record.identity.volume_id = VolumeId::generate(RecordKey::for_request(Kind::LocalSnapshot, "name", None));
            record.desired.state = State::Kept;
        });
        let broken = [snapshot.with(|record| record.status.phase = Phase::Failed)];
        let owners = |known: &[&str]| Owners {
            snapshots: Some(known.iter().map(ToString::to_string).collect::<HashSet<_>>()),
            ..Owners::default()
        };
        let (name, snapshot) = (snapshot.identity.volume_name.clone(), [snapshot]);
        assert_eq!(judge(&snapshot, None, &Owners::default()), []);
        assert_eq!(judge(&snapshot, None, &owners(&[&name])), []);
        assert_eq!(judge(&snapshot, None, &owners(&[])), [(Problem::NoOwner, Fate::OnlyByName)]);
        assert_eq!(judge(&broken, None, &owners(&[])), [(Problem::NoOwner, Fate::Deletable)]);
    }
}

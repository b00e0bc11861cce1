//! Chooses the backup that each claim is restored from. Does no I/O.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use crate::admin::{
    backups::listing::BackupRow,
    error::{AdminError, Result},
};

pub struct Wanted<'a> {
    pub namespace: &'a str,
    /// If absent, every claim of the namespace.
    pub claim: Option<&'a str>,
    pub before: Option<Timestamp>,
    pub from_cluster: Option<&'a str>,
}

/// Returns each claim's latest backup. `all` is in order of time for each claim.
pub fn latest_backups<'a>(all: &'a [BackupRow], wanted: &Wanted<'_>) -> Result<Vec<&'a BackupRow>> {
    let mut by_claim: BTreeMap<&str, Vec<&BackupRow>> = BTreeMap::new();
    for backup in all.iter().filter(|backup| wanted.covers(backup)) {
        by_claim.entry(backup.claim.as_deref().unwrap_or_default()).or_default().push(backup);
    }
    if by_claim.is_empty() {
        let what = match wanted.claim {
            Some(claim) => format!("claim {}/{claim}", wanted.namespace),
            None => format!("a claim in namespace {}", wanted.namespace),
        };
        let such = if wanted.before.is_some() || wanted.from_cluster.is_some() { "such " } else { "" };
        return Err(AdminError::Refused(format!(
            "there is no {such}backup of {what}; `cistern backups` lists them all"
        )));
    }
    // The members of a group belong together, so one whose fellows never reached the bucket is a last resort.
    let is_whole = |backup: &BackupRow| {
        let members = || all.iter().filter(|other| other.group == backup.group).count();
        backup.description.members.is_none_or(|wanted| members() >= wanted.into())
    };
    let mut chosen = Vec::new();
    for (claim, backups) in &by_claim {
        check_one_history(claim, backups)?;
        chosen.extend(backups.iter().rfind(|backup| is_whole(backup)).or(backups.last()));
    }
    Ok(chosen)
}

impl Wanted<'_> {
    fn covers(&self, backup: &BackupRow) -> bool {
        backup.namespace.as_deref() == Some(self.namespace)
            && self.claim.is_none_or(|claim| backup.claim.as_deref() == Some(claim))
            && self.before.is_none_or(|before| backup.time <= before)
            && self.from_cluster.is_none_or(|cluster| backup.cluster == cluster)
    }
}

/// One cluster may have taken over from another. Two that took turns had different claims of one name.
fn check_one_history(claim: &str, backups: &[&BackupRow]) -> Result<()> {
    let Some(latest) = backups.last() else { return Ok(()) };
    let mut since_its_first = backups.iter().skip_while(|backup| backup.cluster != latest.cluster);
    match since_its_first.find(|backup| backup.cluster != latest.cluster) {
        Some(other) => Err(AdminError::Refused(format!(
            "the clusters {} and {} have both been backing up a claim {claim}; choose one with --from-cluster",
            other.cluster, latest.cluster
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{backup::description::Description, size::Bytes};

    /// Each is `CLAIM SECOND CLUSTER`, and perhaps the name of a group of two.
    fn backups(specs: &[&str]) -> Vec<BackupRow> {
        let tags: Vec<_> = include_str!("../../../tests/formats/backup1/tags.txt").lines().map(String::from).collect();
        let row = |spec: &&str| {
            let words: Vec<&str> = spec.split(' ').collect();
            let group = words.get(3).map(|group| (*group).to_owned());
            BackupRow {
                namespace: Some("team".into()),
                claim: Some(words[0].into()),
                time: Timestamp::from_second(words[1].parse().unwrap()).unwrap(),
                size: Bytes(1),
                added: Bytes(1),
                id: (*spec).into(),
                restic_id: String::new(),
                target: String::new(),
                repository: String::new(),
                cluster: words[2].into(),
                name: String::new(),
                description: {
                    let mut description = Description::from_tags(&tags).unwrap().unwrap();
                    description.members = group.as_ref().map(|_| 2);
                    description
                },
                group,
            }
        };
        specs.iter().map(row).collect()
    }

    const ALL: Wanted<'_> = Wanted { namespace: "team", claim: None, before: None, from_cluster: None };

    fn chosen(specs: &[&str], wanted: &Wanted<'_>) -> Result<Vec<String>, String> {
        let all = backups(specs);
        let chosen = latest_backups(&all, wanted).map_err(|error| error.to_string())?;
        Ok(chosen.iter().map(|backup| backup.id.clone()).collect())
    }

    #[test]
    fn each_claim_gets_its_latest_backup_up_to_the_time_asked_for() {
        let specs = ["a 1 old", "a 5 old", "a 9 new", "b 3 old"];
        assert_eq!(chosen(&specs, &ALL).unwrap(), ["a 9 new", "b 3 old"]);
        let before = Timestamp::from_second(5).ok();
        assert_eq!(chosen(&specs, &Wanted { claim: Some("a"), before, ..ALL }).unwrap(), ["a 5 old"]);
        assert!(chosen(&specs, &Wanted { namespace: "other", ..ALL }).unwrap_err().contains("no backup of a claim in"));
    }

    #[test]
    fn half_a_group_is_used_only_for_a_claim_that_has_nothing_else() {
        let specs = ["a 1 c first", "a 2 c second", "b 1 c first", "d 3 c third"];
        assert_eq!(chosen(&specs, &ALL).unwrap(), ["a 1 c first", "b 1 c first", "d 3 c third"]);
    }

    #[test]
    fn clusters_that_back_up_one_name_side_by_side_need_a_choice() {
        let specs = ["a 1 live", "a 2 test", "a 3 live"];
        assert!(chosen(&specs, &ALL).unwrap_err().contains("--from-cluster"));
        assert_eq!(chosen(&specs, &Wanted { from_cluster: Some("test"), ..ALL }).unwrap(), ["a 2 test"]);
    }
}

//! `cistern passphrases`: which of its Secret's passphrases each encrypted volume and snapshot needs. The Secrets are
//! read with the caller's own rights, and compared in the caller's process.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client};
use serde::Serialize;

use crate::{
    kube::api::call,
    model::row::VolumeRow,
    model::{
        encryption::{HeaderStatus, SecretName},
        passphrase::{Fingerprint, Passphrases, Secret},
        record::Record,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    Current,
    Previous,
    /// A passphrase that the Secret no longer has.
    Missing,
    /// It has never been staged, and will get whichever is current then.
    None,
    Unknown,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PassphraseRow {
    #[serde(flatten)]
    pub volume: VolumeRow,
    pub is_snapshot: bool,
    pub secret: Option<String>,
    pub needs: Need,
    /// Which of `previousPassphrases` it needs, counted from 1.
    pub previous: Option<usize>,
    /// Why its need is unknown, or why its last rotation failed.
    pub note: Option<String>,
}

/// Where the passphrases come from.
pub enum Source<'a> {
    Cluster(&'a Client),
    /// The same for every volume.
    Given(Secret),
}

/// A Secret's passphrases, or why there are none.
type Found = Result<Passphrases, String>;

pub async fn passphrase_rows(listed: Vec<(VolumeRow, &Record)>, source: Source<'_>) -> Vec<PassphraseRow> {
    let name_of = |record: &Record| record.encryption().and_then(|encryption| encryption.stage_secret.clone());
    let mut secrets = HashMap::new();
    for name in listed.iter().map(|(_, record)| name_of(record)).collect::<HashSet<_>>() {
        secrets.insert(name.clone(), read(&source, name.as_ref()).await);
    }
    // A snapshot has its volume's fingerprint, and each comparison takes a tenth of a second.
    let question = |record: &Record| Some((name_of(record), record.status.header.as_ref()?.fingerprint.clone()?));
    let questions: HashSet<_> = listed.iter().filter_map(|(_, record)| question(record)).collect();
    let answers = stream::iter(questions).map(|(name, fingerprint)| {
        let passphrases = secrets.get(&name).and_then(|found| found.clone().ok());
        tokio::task::spawn_blocking(move || {
            let place = passphrases.and_then(|passphrases| place_of(&fingerprint, &passphrases));
            ((name, fingerprint), place)
        })
    });
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let places: HashMap<_, _> = answers.buffer_unordered(threads).filter_map(async |done| done.ok()).collect().await;
    let row = |(volume, record): (VolumeRow, &Record)| {
        let (name, header) = (name_of(record), record.status.header.as_deref());
        let place = question(record).and_then(|question| *places.get(&question)?);
        let (needs, note) = judge(header, secrets.get(&name).and_then(|found| found.as_ref().err()), place);
        let (is_snapshot, secret) = (record.id().is_snapshot(), name.map(|name| name.to_string()));
        PassphraseRow { volume, is_snapshot, secret, needs, previous: place.filter(|place| *place > 0), note }
    };
    listed.into_iter().map(row).collect()
}

/// 0 for the current passphrase, 1 for the first previous one, and so on. Blocks.
fn place_of(fingerprint: &Fingerprint, passphrases: &Passphrases) -> Option<usize> {
    passphrases.all().position(|passphrase| fingerprint.is_of(passphrase))
}

fn judge(
    header: Option<&HeaderStatus>,
    secret_problem: Option<&String>,
    place: Option<usize>,
) -> (Need, Option<String>) {
    let unknown = |why: &str| (Need::Unknown, Some(why.into()));
    match (header, secret_problem, place) {
        (None, ..) => unknown("its agent has not read its header"),
        (Some(HeaderStatus { exists: false, .. }), ..) => (Need::None, None),
        (Some(HeaderStatus { fingerprint: None, .. }), ..) => unknown("Cistern has not set its passphrase"),
        (_, Some(problem), _) => unknown(problem),
        (Some(header), None, Some(0)) => (Need::Current, header.rotation_failure.clone()),
        (Some(header), None, Some(_)) => (Need::Previous, header.rotation_failure.clone()),
        (Some(_), None, None) => (Need::Missing, None),
    }
}

async fn read(source: &Source<'_>, name: Option<&SecretName>) -> Found {
    let secret = match (source, name) {
        (Source::Given(secret), _) => secret.clone(),
        (Source::Cluster(_), None) => return Err("its record names no Secret; give one with --secret-dir".into()),
        (Source::Cluster(client), Some(name)) => {
            let api = Api::<core::Secret>::namespaced((*client).clone(), &name.namespace);
            let found = call("read Secret", name, api.get(&name.name)).await.map_err(|error| error.to_string())?;
            let entries = found.data.into_iter().flatten();
            Secret(entries.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into())).collect())
        }
    };
    Passphrases::parse(&secret).map_err(|error| format!("the Secret {error}"))
}

//! The annotations with which a claim configures its volume. They are a tenant's input, so every key
//! and size is checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{ModelError, Result},
    names::nearest,
    settings::SETTING_KEYS,
};

pub const PREFIX: &str = "cistern.dev/";
const ALIAS_PREFIX: &str = "trident.netapp.io/";

/// The keys that no class has.
const CLAIM_ONLY_KEYS: [&str; 11] = [
    "protocol",
    "fileSystem",
    "cloneFromPVC",
    "shareToNamespace",
    "shareFromPVC",
    "importOriginalName",
    "importBackendUUID",
    "notManaged",
    "mirrorRelationship",
    "ignoreOrphans",
    "divergeFrom",
];
/// The keys that describe how a claim's first volume came about.
const SEED_KEYS: [&str; 6] =
    ["cloneFromPVC", "importOriginalName", "importBackendUUID", "notManaged", "mirrorRelationship", "divergeFrom"];
/// The keys that are read from the claim whenever they matter.
const LIVE_KEYS: [&str; 3] = ["shareToNamespace", "mirrorRelationship", "divergeFrom"];
static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| [SETTING_KEYS, &CLAIM_ONLY_KEYS].concat());
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Annotations(BTreeMap<&'static str, String>);

impl Annotations {
    pub fn concerns_cistern(name: &str) -> bool {
        key_in(name).is_some()
    }

    /// The known key that an annotation's name stands for.
    pub fn key_of(name: &str) -> Option<&'static str> {
        KEYS.iter().copied().find(|known| key_in(name).is_some_and(|key| known.eq_ignore_ascii_case(key)))
    }

    /// Picks out Cistern's annotations. An unknown one is an error, since it could be asking for encryption.
    pub fn parse(all: &BTreeMap<String, String>) -> Result<Self> {
        let mut found = BTreeMap::new();
        for (name, key, value) in all.iter().filter_map(|(name, value)| Some((name, key_in(name)?, value.trim()))) {
            let invalid = |problem: &str| Err(ModelError::invalid(format!("annotation {name}"), problem));
            let Some(key) = Self::key_of(name) else {
                return invalid(&format!(
                    "it is unknown; the nearest is {PREFIX}{}",
                    nearest(key, &KEYS).unwrap_or_default()
                ));
            };
            if value.len() > MAX_VALUE_BYTES {
                return invalid("it is longer than 4 KiB");
            }
            if !value.is_empty() && found.insert(key, value.to_owned()).is_some_and(|other| other != value) {
                return invalid("it is also given under another name, with another value");
            }
        }
        Ok(Self(found))
    }

    /// Reads one annotation without validating the others.
    pub fn lone<'a>(all: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
        let named = |name: &str| key_in(name).is_some_and(|found| found.eq_ignore_ascii_case(key));
        all.iter().find(|(name, _)| named(name)).map(|(_, value)| value.as_str())
    }

    /// Those of `all` that still apply when the claim is restored: not the ones that say where its first contents came
    /// from. With `has_source` it gets its filesystem's block size and root from there.
    pub fn lasting(all: &BTreeMap<String, String>, has_source: bool) -> BTreeMap<String, String> {
        let lasts = |key| !(SEED_KEYS.contains(&key) || has_source && ["blockSize", "unixPermissions"].contains(&key));
        let kept =
            all.iter().filter(|(name, value)| Self::key_of(name).is_some_and(lasts) && value.len() <= MAX_VALUE_BYTES);
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// Parses the keys in a class's `allowedAnnotations`.
    pub fn parse_allowed(list: &str) -> Result<Vec<&'static str>> {
        let known = |name: &str| {
            let key = key_in(name).unwrap_or(name);
            KEYS.iter().copied().find(|known| known.eq_ignore_ascii_case(key)).ok_or_else(|| {
                let nearest = nearest(key, &KEYS).unwrap_or_default();
                ModelError::invalid("allowedAnnotations", format!("{name:?} is unknown; the nearest is {nearest:?}"))
            })
        };
        list.split(',').map(str::trim).filter(|name| !name.is_empty() && *name != "none").map(known).collect()
    }
}

/// A claim's annotations, each as `KEY=VALUE`, for finding edits. A list, since a merge patch would keep a map's old keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "Vec<String>")]
pub struct SeenAnnotations(BTreeSet<String>);

impl SeenAnnotations {
    pub fn of(all: &BTreeMap<String, String>) -> Self {
        let entry = |(name, value): (&String, &String)| {
            let (key, value) = (Annotations::key_of(name).filter(|key| !LIVE_KEYS.contains(key))?, value.trim());
            (1..=MAX_VALUE_BYTES).contains(&value.len()).then(|| format!("{key}={value}"))
        };
        Self(all.iter().filter_map(entry).collect())
    }

    /// The keys that `later` has added, changed or removed.
    pub fn changes_in(&self, later: &Self) -> BTreeSet<&'static str> {
        let known = |entry: &String| KEYS.iter().copied().find(|key| is_entry_of(entry, key));
        self.0.symmetric_difference(&later.0).filter_map(known).collect()
    }

    /// Makes `key` as it is in `later`.
    pub fn take(&mut self, key: &str, later: &Self) {
        self.0.retain(|entry| !is_entry_of(entry, key));
        self.0.extend(later.0.iter().filter(|entry| is_entry_of(entry, key)).cloned());
    }
}

fn is_entry_of(entry: &str, key: &str) -> bool {
    entry.split_once('=').is_some_and(|(own, _)| own == key)
}

fn key_in(name: &str) -> Option<&str> {
    let aliased = || name.strip_prefix(ALIAS_PREFIX).map(|key| if key == "luksEncryption" { "encrypted" } else { key });
    name.strip_prefix(PREFIX).or_else(aliased)
}

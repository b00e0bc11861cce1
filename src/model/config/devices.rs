//! Which disks a pool's volume group is made from: those in a list, or the blank ones that a selector matches.

use std::path::PathBuf;

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Deserializer};

use crate::model::size::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub enum Devices {
    Listed(Vec<PathBuf>),
    Selected(DeviceSelector),
}

impl Devices {
    /// Whether the administrator makes the group, and adds its disks.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Listed(disks) if disks.is_empty())
    }

    pub fn listed(&self) -> &[PathBuf] {
        if let Self::Listed(disks) = self { disks } else { &[] }
    }
}

/// What a selector sees of a disk.
pub struct DiskTraits {
    /// Its node in /dev, and the links to that.
    pub paths: Vec<PathBuf>,
    pub size: Bytes,
    pub is_rotational: bool,
    pub model: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceSelector {
    pub conditions: Conditions,
    /// The selectors of the pools before this one, which choose first.
    pub earlier: Vec<Conditions>,
    /// The disks that other pools list.
    pub listed_elsewhere: Vec<PathBuf>,
}

impl DeviceSelector {
    /// Says why the selector does not match `disk`, if it does not.
    pub fn mismatch(&self, disk: &DiskTraits) -> Option<String> {
        let is_promised = self.listed_elsewhere.iter().any(|path| disk.paths.contains(path))
            || self.earlier.iter().any(|conditions| conditions.mismatch(disk).is_none());
        self.conditions.mismatch(disk).or_else(|| is_promised.then(|| "it is another pool's".into()))
    }
}

/// A disk must meet all that are given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Conditions {
    paths: Vec<Glob>,
    #[serde(deserialize_with = "Bytes::optional_quantity")]
    min_size: Option<Bytes>,
    #[serde(deserialize_with = "Bytes::optional_quantity")]
    max_size: Option<Bytes>,
    rotational: Option<bool>,
    model: Option<Glob>,
}

impl Conditions {
    pub(super) fn check(&self) -> Result<(), String> {
        // In a chart's values, `{}` usually means "unset", and must not come to mean "every disk".
        if *self == Self::default() {
            return Err("deviceSelector has no condition; to take every blank disk, give it paths: [\"/dev/*\"]".into());
        }
        if let Some(Glob(pattern)) = self.paths.iter().find(|Glob(pattern)| !pattern.as_str().starts_with("/dev/")) {
            return Err(format!("deviceSelector's path {pattern} is not under /dev"));
        }
        if self.min_size.zip(self.max_size).is_some_and(|(min, max)| min > max) {
            return Err("deviceSelector's minSize is larger than its maxSize".into());
        }
        Ok(())
    }

    fn mismatch(&self, disk: &DiskTraits) -> Option<String> {
        let by_name = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let has_path = |Glob(pattern): &Glob| disk.paths.iter().any(|path| pattern.matches_path_with(path, by_name));
        let unmet = [
            ("paths", !self.paths.is_empty() && !self.paths.iter().any(has_path)),
            ("minSize", self.min_size.is_some_and(|min| disk.size < min)),
            ("maxSize", self.max_size.is_some_and(|max| disk.size > max)),
            ("rotational", self.rotational.is_some_and(|wanted| wanted != disk.is_rotational)),
            ("model", self.model.as_ref().is_some_and(|Glob(pattern)| !pattern.matches_with(&disk.model, any_case))),
        ];
        unmet.into_iter().find(|(_, is_unmet)| *is_unmet).map(|(key, _)| format!("it does not match {key}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Glob(Pattern);

impl<'de> Deserialize<'de> for Glob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Pattern::new(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

//! The settings that are policies: they can change during a volume's life, since they leave its storage as it is.

use super::{
    capability::Content, choices::Choices, error::Result, names::is_plain_name, record::Record, settings::Settings,
    size::Bytes,
};

pub const POLICY_KEYS: [&str; 4] = ["exportPolicy", "snapshotPolicy", "growAt", "growLimit"];
pub const ONLY_FOR_SHARES: &str = "it is for a ReadWriteMany claim of a local class";
pub const ONLY_FOR_FILESYSTEMS: &str = "it is for a local filesystem";
pub const NOT_MANAGED: &str = "the volume is not managed";

/// What decides which policies a volume can have.
#[derive(Clone, Copy)]
pub struct VolumeKind {
    pub is_share: bool,
    /// `None` for a directory.
    pub content: Option<Content>,
    /// Why the volume takes no policy at all.
    pub obstacle: Option<&'static str>,
}

impl VolumeKind {
    pub fn of(record: &Record) -> Self {
        Self {
            is_share: record.id().is_share(),
            content: record.placement.storage.content(),
            obstacle: (!record.is_managed()).then_some(NOT_MANAGED),
        }
    }
}

/// Writes the claim's choice for one of `POLICY_KEYS`, or else its class's, into `settings`.
pub fn choose(key: &str, choices: &Choices, kind: VolumeKind, settings: &mut Settings) -> Result<()> {
    let unless = |applies: bool, why| kind.obstacle.or((!applies).then_some(why));
    let cannot_grow = unless(kind.content.is_some_and(|content| content != Content::Block), ONLY_FOR_FILESYSTEMS);
    match key {
        "exportPolicy" => {
            settings.export_policy = policy(key, choices, "default", unless(kind.is_share, ONLY_FOR_SHARES), name)?;
        }
        "snapshotPolicy" => settings.snapshot_policy = policy(key, choices, "none", kind.obstacle, name)?,
        "growAt" => settings.grow_at = policy(key, choices, "none", cannot_grow, percent)?,
        _ => settings.grow_limit = policy(key, choices, "none", cannot_grow, str::parse::<Bytes>)?,
    }
    Ok(())
}

/// The word `off` turns a policy off. Manifests spell it out for any kind of volume, so it is never rejected.
fn policy<T>(
    key: &str,
    choices: &Choices,
    off: &str,
    obstacle: Option<&str>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    let obstacle = obstacle.filter(|_| choices.claim.get(key) != Some(off));
    Ok(choices.setting(key, obstacle, |text| (text != off).then(|| parse(text)).transpose())?.flatten())
}

fn name(text: &str) -> Result<String, String> {
    is_plain_name(text, 63).then(|| text.into()).ok_or_else(|| format!("{text:?} is not the name of a policy"))
}

fn percent(text: &str) -> Result<u8, String> {
    let number = text.trim_end_matches('%').trim().parse().ok().filter(|percent| (1..100).contains(percent));
    number.ok_or_else(|| format!("{text:?} is not a percent from 1 to 99, or none"))
}

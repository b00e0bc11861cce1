//! Which kinds of pool the config has, and so whether a missing module or tool is a fault or only a notice.

use super::environment::Environment;
use crate::model::{
    config::{Backing, DrawsOn, PoolConfig},
    diagnosis::Findings,
};

/// What something is needed for, and whether the config cannot do without it.
pub type Need = (&'static str, bool);

#[derive(Clone, Copy)]
pub struct Needs {
    pub lvm: Need,
    pub thin: Need,
    pub file: Need,
    pub raid: Need,
}

impl Needs {
    /// `pools` is `None` if no config was given, in which case standalone makes a file pool.
    pub fn of(pools: Option<&[PoolConfig]>, environment: Environment) -> Self {
        let has = |is_kind: fn(&Backing) -> bool| pools.unwrap_or_default().iter().any(|pool| is_kind(&pool.backing));
        let has_default_pool = pools.is_none() && environment == Environment::Standalone;
        Self {
            lvm: ("LVM pools", has(|backing| matches!(backing.draws_on(), DrawsOn::VolumeGroup(_)))),
            thin: ("thin pools", has(|backing| matches!(backing, Backing::Thin { .. }))),
            file: ("file pools", has(|backing| matches!(backing, Backing::File { .. })) || has_default_pool),
            raid: (
                "RAID pools",
                has(|backing| matches!(backing, Backing::Thick { layout, .. } if layout.raid.is_some())),
            ),
        }
    }
}

pub fn report_missing(findings: &mut Findings, subject: &str, name: &str, (purpose, is_required): Need, fix: &str) {
    let text = format!("{name} is missing, which {purpose} need");
    if is_required { findings.fault(subject, text, fix) } else { findings.notice(subject, text, fix) }
}

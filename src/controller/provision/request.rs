//! What CreateVolume asks for, and what it gets.

use super::placement::Requirement;
use crate::model::{
    capability::Capability, limits::IoLimits, parameters::Parameters, record::Record, size_range::SizeRange,
};

pub struct CreateVolume {
    pub name: String,
    pub size: SizeRange,
    pub capabilities: Vec<Capability>,
    pub parameters: Parameters,
    pub requirement: Requirement,
    pub source: Option<Source>,
    pub limits: IoLimits,
    /// How many legs the volume is to have.
    pub replicas: u8,
}

pub enum Source {
    Volume(String),
    Snapshot(String),
}

pub struct Created {
    pub record: Record,
    /// The handle to return in place of the volume's id, for a claim that shares another's volume.
    pub granted_handle: Option<String>,
}

//! The request for a copy within one pool, and the ways in which pools make one.

use crate::{
    model::{capability::Content, id::VolumeId, label::Label, size::Bytes},
    work::stop::Stop,
};

/// How a pool copies, which decides what the agent must do around the cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyMethod {
    /// Device-mapper makes the copy in one step.
    Shared,
    /// The copy is allocated first, and filled from a temporary snapshot that needs room of its own.
    ThroughSnapshot,
    /// The cut is the whole copy, and writes must be held back until it is done.
    WholeFile,
}

#[derive(Clone)]
pub struct CopyRequest {
    pub source: VolumeId,
    pub label: Label,
    pub content: Content,
    pub copying: CopyMethod,
    pub size: Bytes,
    /// Room for the temporary snapshot.
    pub scratch: Bytes,
    /// The source is a raw device that a pod may be writing to, and nothing holds it back.
    pub live: bool,
    /// The copy is to share no blocks with its source.
    pub split: bool,
    pub stop: Stop,
}

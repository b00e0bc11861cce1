//! The request for a copy within one pool, and the ways in which pools make one.

use crate::{
    model::{capability::Content, id::VolumeId, label::Label, size::Bytes},
    work::stop::Stop,
};

/// How a pool copies, which decides what the agent must do before and after `Pool::snapshot`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyMethod {
    /// A thin snapshot is the copy, and is made in one step.
    Shared,
    /// The copy is allocated first, and filled from a temporary snapshot that needs room of its own.
    ThroughSnapshot,
    /// `Pool::snapshot` copies the whole image, and the source must stay frozen until it is done.
    WholeFile,
}

#[derive(Clone)]
pub struct CopyRequest {
    pub source: VolumeId,
    pub label: Label,
    pub content: Content,
    pub copying: CopyMethod,
    pub size: Bytes,
    /// The space that the copy was admitted with, which for a snapshot can be less than its size.
    pub cost: Bytes,
    /// The space for the temporary snapshot.
    pub scratch: Bytes,
    /// Whether the source is a raw device that a pod may be writing to, and that cannot be frozen.
    pub live: bool,
    /// Whether the copy must share no blocks with its source.
    pub split: bool,
    pub stop: Stop,
}

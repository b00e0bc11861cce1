//! What the controller tells a share's server, through the flags of `cistern serve-share`.

use std::path::PathBuf;

pub struct ServerOptions {
    /// The name by which clients tell servers apart, and know one again after its restart.
    pub name: String,
    /// Where the volume is mounted.
    pub volume: PathBuf,
    /// The file that lists who may mount the share.
    pub clients: PathBuf,
    /// Whether the volume may be a copy of one that was not shared, whose files then become the share's.
    pub adopt: bool,
    /// The mode that a new share's root starts with.
    pub mode: u32,
    /// The name of the share's ExportPolicy.
    pub policy: Option<String>,
    /// Where the share's snapshots are mounted, if `.snapshot` is to show them.
    pub snapshots: Option<PathBuf>,
}

//! The outcome of a shared volume's last sync. The sync pod serves it over HTTP, and the controller polls for it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// In seconds since 1970.
    pub ended_at: i64,
    /// The revision that is published, or why the sync failed.
    pub outcome: Result<String, String>,
    /// A clean-up that failed after a sync that succeeded.
    pub warning: Option<String>,
}

impl Report {
    pub const PORT: u16 = 9809;
    /// Answers `null` until the first sync has ended. The digit is the version of the format.
    pub const PATH: &str = "/report1";
}

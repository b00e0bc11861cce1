//! What a fetcher records about a tree, so that the next sync can tell whether the source has changed.

use serde::{Deserialize, Serialize};

/// Stored in the tree's manifest.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    pub revision: String,
    /// The name and value of the header for a conditional HTTP request.
    pub condition: Option<(String, String)>,
    /// A digest of the URL at which the redirects ended. `condition` is valid only for that URL.
    pub found_at: Option<String>,
    /// False if the manifest lacks this field. Such a tree may be wrong for its revision, and is built once more.
    pub checked: bool,
    /// The tree holds submodules or LFS files, and so differs from its commit alone.
    pub expanded: bool,
}

impl Version {
    pub fn at(revision: String) -> Self {
        Self { revision, checked: true, ..Self::default() }
    }

    /// Whether both versions stand for the same files.
    pub fn has_tree_of(&self, other: &Self) -> bool {
        (&self.revision, self.expanded) == (&other.revision, other.expanded)
    }
}

//! Labels as JSON files, which is how file pools and NFS exports keep them.

use std::path::{Path, PathBuf};

use super::error::Result;
use crate::{
    host::{
        document::{self, Document},
        error::HostError,
    },
    model::label::Label,
};

impl Document for Label {
    const VERSION: u32 = 1;
}

/// This installation's labels in `directory`. Files that are not labels are skipped. Blocks.
pub fn labels_in(directory: &Path, installation: &str) -> Result<Vec<(PathBuf, Label)>> {
    let mut labels = Vec::new();
    for path in document::list(directory)? {
        match document::read::<Label>(&path) {
            Ok(label) => {
                labels.extend(label.filter(|label| label.installation == installation).map(|label| (path, label)));
            }
            Err(error @ HostError::Unreadable { .. }) => tracing::debug!("{error}"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(labels)
}

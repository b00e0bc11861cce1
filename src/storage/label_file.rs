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

/// This installation's labels in `directory`, and the files that should be labels and cannot be read. Blocks.
pub fn labels_in(directory: &Path, installation: &str) -> Result<Labels> {
    let mut labels = Labels::default();
    for path in document::list(directory)? {
        match document::read::<Label>(&path) {
            Ok(label) => {
                labels.own.extend(label.filter(|label| label.installation == installation).map(|label| (path, label)));
            }
            Err(error @ (HostError::Unreadable { .. } | HostError::Newer { .. })) => {
                labels.unreadable.push((path, error));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(labels)
}

#[derive(Default)]
pub struct Labels {
    pub own: Vec<(PathBuf, Label)>,
    pub unreadable: Vec<(PathBuf, HostError)>,
}

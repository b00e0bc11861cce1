//! Reads files of /proc and /lib/modules for the checks.

use std::{fs, path::Path};

/// Returns an empty string for a file that cannot be read, which every check takes as "not there".
pub fn read_or_empty(path: impl AsRef<Path>) -> String {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into()).unwrap_or_default()
}

//! A file of the new tree that is still an LFS pointer.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use super::pointer::Pointer;
use crate::pods::error::PodError;

#[derive(Clone)]
pub struct LfsFile {
    pub path: PathBuf,
    pub pointer: Pointer,
    pub mode: u32,
    /// The path of the real contents, relative to the work directory.
    pub cached: String,
}

pub fn failure(path: &Path, problem: impl Display) -> PodError {
    let what = format!("the LFS file {:?}", path.to_string_lossy());
    PodError::fetch(what, format!("{problem} (git.lfs: false leaves the pointers)"))
}

//! Files that exist only in memory, for handing credentials to programs without a disk or an argument.

use std::{
    fs::{File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
};

use rustix::fs::{MemfdFlags, memfd_create};

use super::{
    dir::shared_path_of,
    error::{IoContext, Result},
};

/// Owns the files. Their paths are valid until this value is dropped.
#[derive(Default)]
pub struct MemoryFiles(Vec<File>);

impl MemoryFiles {
    /// Creates an executable file, and returns a path that a child process can open.
    pub fn add(&mut self, contents: &str) -> Result<String> {
        let make = || {
            let mut file = File::from(memfd_create("cistern", MemfdFlags::CLOEXEC)?);
            file.write_all(contents.as_bytes())?;
            file.set_permissions(Permissions::from_mode(0o700))?;
            // The kernel may refuse to run a file that is open for writing.
            File::open(shared_path_of(&file))
        };
        let file = make().doing("keep a file in memory")?;
        let path = shared_path_of(&file);
        self.0.push(file);
        Ok(path)
    }
}

//! Writes a backup of an NFS volume into an empty directory that is Cistern's alone until it is whole.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, OpenOptionsExt, symlink},
    },
    path::Path,
};

use rustix::fs::{CWD, Mode, mknodat};

use super::node::{FILES, attributes_of, file_type_of};
use crate::{
    backup::{
        error::{BackupError, Result},
        reading::Reading,
        restic::{
            id::Id,
            pack::Kind,
            reader::Reader,
            tree::{Node, NodeKind},
        },
    },
    host::{dir::Dir, error::if_exists, zero::is_zeros},
};

/// This many files are open at once, so that one request can fetch the chunks of many.
const BATCH_FILES: usize = 64;
const WINDOW_CHUNKS: usize = 4096;
const ACTION: &str = "write the volume";

/// `links` is an empty directory beside `target`, which gets one name for each file with several hard links.
pub fn restore_files(reading: &Reading, target: &Dir, links: &Dir) -> Result<()> {
    reading.run(FILES, |reader, top, tree| {
        let mut restore = Restore { reading, reader, links, batch: Vec::new() };
        restore.walk(target, top, tree).and_then(|()| restore.fill()).map_err(BackupError::io(ACTION))
    })
}

struct Restore<'a> {
    reading: &'a Reading<'a>,
    reader: &'a Reader<'a>,
    links: &'a Dir,
    /// The files that have been created, and are still empty.
    batch: Vec<(File, Node)>,
}

impl Restore<'_> {
    /// Neither recurses nor keeps upper directories open, so any depth is safe.
    fn walk(&mut self, target: &Dir, top: &Node, tree: Id) -> io::Result<()> {
        let entries = |tree| self.reader.tree(tree).map(|tree| tree.nodes.into_iter()).map_err(BackupError::into_io);
        let (mut current, mut levels) = (target.child(".")?, vec![(top.clone(), entries(tree)?)]);
        while let Some((directory, left)) = levels.last_mut() {
            let Some(node) = left.next() else {
                let parent = current.parent()?;
                attributes_of(directory).apply(current.file())?;
                current = parent;
                levels.pop();
                continue;
            };
            let name = name_of(&node)?;
            match (node.kind, node.subtree) {
                (NodeKind::Dir, Some(tree)) => {
                    current.create_child(name, 0o700)?;
                    current = current.child(name)?;
                    let tree = self.reader.tree(tree).map_err(BackupError::into_io)?;
                    levels.push((node, tree.nodes.into_iter()));
                }
                _ => self.create(&current.entry(name), node)?,
            }
        }
        Ok(())
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<()> {
        self.reading.session.bucket.check_wanted().map_err(BackupError::into_io)?;
        let link = (node.links > 1).then(|| self.links.entry(node.inode.to_string()));
        if link.as_ref().map(|link| if_exists(fs::hard_link(link, path))).transpose()?.flatten().is_some() {
            return Ok(());
        }
        match (node.kind, file_type_of(&node)) {
            (NodeKind::File, _) => {
                self.batch.push((File::options().write(true).create_new(true).mode(0o600).open(path)?, node));
            }
            (NodeKind::Dir, _) | (_, None) => return Err(unfit(&node, "it is of no known kind")),
            (NodeKind::Symlink, _) => {
                symlink(OsStr::from_bytes(node.link_target()), path)?;
                attributes_of(&node).apply_to_special(path, true)?;
            }
            (_, Some(file_type)) => {
                mknodat(CWD, path, file_type, Mode::empty(), node.device)?;
                attributes_of(&node).apply_to_special(path, false)?;
            }
        }
        link.map_or(Ok(()), |link| fs::hard_link(path, link))?;
        if self.batch.len() >= BATCH_FILES { self.fill() } else { Ok(()) }
    }

    /// Writes the contents of the batch's files, and then their attributes. Zeros become holes.
    fn fill(&mut self) -> io::Result<()> {
        let (batch, meter) = (std::mem::take(&mut self.batch), self.reading.meter);
        let write = |window| {
            let write_chunk = |(file, offset): &(&File, u64), bytes: &[u8]| {
                meter.count(bytes.len());
                if is_zeros(bytes) {
                    Ok(())
                } else {
                    file.write_all_at(bytes, *offset).map_err(BackupError::io(ACTION))
                }
            };
            self.reader.read_each(window, write_chunk).map_err(|error| match error {
                BackupError::Io { cause, .. } => cause,
                error => error.into_io(),
            })
        };
        let mut window = Vec::new();
        for (file, node) in &batch {
            let mut offset = 0;
            for id in node.chunks() {
                let entry = self.reader.entry(Kind::Data, *id).map_err(BackupError::into_io)?;
                window.push((entry, (file, offset)));
                offset += entry.blob.plain_length();
                if window.len() >= WINDOW_CHUNKS {
                    write(std::mem::take(&mut window))?;
                }
            }
            if offset != node.size {
                return Err(unfit(node, "its chunks do not add up to its size"));
            }
        }
        write(window)?;
        for (file, node) in &batch {
            file.set_len(node.size)?;
            // NFS sets the modification time when it flushes, so flush before setting the times.
            file.sync_all()?;
            attributes_of(node).apply(file)?;
        }
        Ok(())
    }
}

/// Fails for a name that would lead out of its directory.
fn name_of(node: &Node) -> io::Result<&OsStr> {
    let name = &node.name.0[..];
    let is_plain = !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
    if is_plain { Ok(OsStr::from_bytes(name)) } else { Err(unfit(node, "no file can have that name")) }
}

fn unfit(node: &Node, problem: &str) -> io::Error {
    BackupError::damaged(format!("its entry {:?}", String::from(node.name.clone())), problem).into_io()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_its_directory() {
        let is_taken = |name| name_of(&Node::file(name, 0, Vec::new())).is_ok();
        assert!(["...", "..a", "a\\b", "-"].into_iter().all(is_taken));
        assert!(!["", ".", "..", "../a", "/etc", "a\0"].into_iter().any(is_taken));
    }
}

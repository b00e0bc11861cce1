//! Backs up the directory of an NFS snapshot. Every file is read, and only chunks that the repository lacks are sent.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    sync::Arc,
};

use rustix::{
    fs::{Advice, SeekFrom, fadvise, seek},
    io::Errno,
};

use super::node::{FILES, node_of};
use crate::{
    backup::{
        error::{BackupError, Result},
        restic::{
            id::Id,
            pack::Kind,
            tree::{Node, Tree},
        },
        upload::{Contents, Upload, WORKERS, Workshop},
    },
    host::{
        attributes::extended_attributes,
        dir::{Dir, path_of},
        tree::{self, Visitor},
    },
    model::size::Bytes,
    work::pipeline::{self, Pipeline},
};

const CHUNK: usize = 1 << 20;
/// A directory's tree is built in memory, with those of its ancestors. An entry weighs as much as this many chunks.
const ENTRY_WEIGHT: u64 = 4;
const MAX_WEIGHT: u64 = 3 << 20;
const TOO_LARGE: &str = "one of its directories has more than 600,000 entries, or files of more than 3 TiB; split it";

pub fn save_files(upload: Upload, directory: &Dir) -> Result<()> {
    upload.run(|shop, _| {
        shop.meter.note(|reached| reached.read = Bytes(0));
        let mut trees = Trees { shop, open: vec![Vec::new()], weight: 0, bytes: 0 };
        let feed = |pipeline: &mut Pipeline<Step, Step, BackupError>| {
            let mut walker = Walker { shop, pipeline, names: Vec::new(), zeros: None };
            let mut walk = || {
                walker.enter(FILES.as_ref())?;
                tree::walk(directory.child(".")?, &mut walker)?;
                walker.leave(directory)
            };
            walk().map_err(BackupError::io("read the snapshot"))
        };
        let work = |step| match step {
            Step::Read { file, offset, length } => read_chunk(shop, &file, offset, length).map(Step::Chunk),
            step => Ok(step),
        };
        pipeline::run(WORKERS, feed, work, |step| trees.take(step))?;
        Ok(Contents { root: Tree { nodes: trees.open.concat() }, bytes: trees.bytes })
    })
}

enum Step {
    Enter,
    /// Anything but a directory. A file's chunks follow.
    Entry(Box<Node>),
    /// A worker turns this into `Chunk`.
    Read {
        file: Arc<File>,
        offset: u64,
        length: usize,
    },
    Chunk(Id),
    /// The directory that the last `Enter` went into.
    Leave(Box<Node>),
}

fn read_chunk(shop: &Workshop, file: &File, offset: u64, length: usize) -> Result<Id> {
    let mut bytes = vec![0; length];
    let read = file.read_exact_at(&mut bytes, offset);
    // A large backup must not evict pods' data from the page cache.
    let dropped = read.and_then(|()| Ok(fadvise(file, offset, (length as u64).try_into().ok(), Advice::DontNeed)?));
    dropped.map_err(BackupError::io("read the snapshot"))?;
    shop.meter.count(length);
    shop.writer.save(Kind::Data, &bytes)
}

struct Walker<'a, 'b> {
    shop: &'a Workshop<'a>,
    pipeline: &'a mut Pipeline<'b, Step, Step, BackupError>,
    /// Those of the directories that the walk is in.
    names: Vec<Vec<u8>>,
    /// The id of a chunk of zeros, once there has been a hole.
    zeros: Option<Id>,
}

impl Walker<'_, '_> {
    fn submit(&mut self, step: Step) -> io::Result<()> {
        self.shop.writer.check_wanted().and_then(|()| self.pipeline.submit(step)).map_err(BackupError::into_io)
    }

    fn submit_chunks(&mut self, file: &Arc<File>, size: u64) -> io::Result<()> {
        let mut next_data = 0;
        for offset in (0..size).step_by(CHUNK) {
            let length = usize::try_from(size - offset).map_or(CHUNK, |left| left.min(CHUNK));
            if length == CHUNK && next_data <= offset {
                next_data = match seek(file, SeekFrom::Data(offset)) {
                    Err(Errno::NXIO) => size,
                    found => found?,
                };
            }
            let is_hole = length == CHUNK && next_data >= offset + CHUNK as u64;
            let step =
                if is_hole { Step::Chunk(self.zeros()?) } else { Step::Read { file: file.clone(), offset, length } };
            self.submit(step)?;
        }
        Ok(())
    }

    fn zeros(&mut self) -> io::Result<Id> {
        let save = || self.shop.writer.save(Kind::Data, &vec![0; CHUNK]).map_err(BackupError::into_io);
        Ok(*self.zeros.insert(self.zeros.map_or_else(save, Ok)?))
    }

    fn visit(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let pinned = parent.pin(name)?;
        let metadata = pinned.metadata()?;
        let file = metadata.is_file().then(|| File::open(path_of(&pinned))).transpose()?;
        let extended = file.as_ref().map(extended_attributes).transpose()?.unwrap_or_default();
        let mut node = node_of(name.as_bytes(), &metadata, extended)?;
        if metadata.is_symlink() {
            node.set_link_target(nix::fcntl::readlinkat(&pinned, "")?.as_bytes());
        }
        self.submit(Step::Entry(node.into()))?;
        file.map_or(Ok(()), |file| self.submit_chunks(&Arc::new(file), metadata.len()))
    }
}

impl Visitor for Walker<'_, '_> {
    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        // The walk passes over a file that is not found, and a snapshot never loses one.
        self.visit(parent, name).map_err(|error| BackupError::io("read the snapshot")(error).into_io())
    }

    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        self.names.push(name.as_bytes().into());
        self.submit(Step::Enter)
    }

    fn leave(&mut self, directory: &Dir) -> io::Result<()> {
        let (name, file) = (self.names.pop().unwrap_or_default(), directory.file());
        self.submit(Step::Leave(node_of(&name, &file.metadata()?, extended_attributes(file)?)?.into()))
    }
}

/// Builds the directories' trees from the workers' results.
struct Trees<'a> {
    shop: &'a Workshop<'a>,
    /// The entries so far of each directory that the walk is in.
    open: Vec<Vec<Node>>,
    weight: u64,
    bytes: u64,
}

impl Trees<'_> {
    fn take(&mut self, step: Step) -> Result<()> {
        self.shop.note_sent();
        match step {
            Step::Read { .. } => {}
            Step::Enter => self.open.push(Vec::new()),
            Step::Entry(node) => self.add(*node)?,
            Step::Chunk(id) => {
                if let Some(content) = self.open.last_mut().and_then(|nodes| nodes.last_mut()?.content.as_mut()) {
                    content.push(id);
                }
            }
            Step::Leave(mut node) => {
                let nodes = self.open.pop().unwrap_or_default();
                self.weight -= nodes.iter().map(weight_of).sum::<u64>();
                node.subtree = Some(self.shop.writer.save_tree(Tree { nodes })?);
                self.add(*node)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, node: Node) -> Result<()> {
        self.weight += weight_of(&node);
        self.bytes = self.bytes.saturating_add(node.size);
        if let Some(nodes) = self.open.last_mut() {
            nodes.push(node);
        }
        if self.weight > MAX_WEIGHT { Err(BackupError::TooLarge(TOO_LARGE)) } else { Ok(()) }
    }
}

fn weight_of(node: &Node) -> u64 {
    let attributes = node.extended_attributes.iter().filter_map(|attribute| attribute.value.as_ref());
    ENTRY_WEIGHT + node.size.div_ceil(CHUNK as u64) + attributes.map(|value| value.0.len() as u64 / 64).sum::<u64>()
}

//! Converts between what Linux says about a file and restic's node.

use std::{fs::Metadata, io, os::unix::fs::MetadataExt};

use rustix::fs::{FileType, Timespec, Timestamps};

use crate::{
    backup::restic::tree::{Attribute, Binary, Node, NodeKind, Time},
    host::attributes::{Attributes, ExtendedAttributes},
};

pub const FILES: &str = "files";

const KINDS: [(NodeKind, FileType); 7] = [
    (NodeKind::File, FileType::RegularFile),
    (NodeKind::Dir, FileType::Directory),
    (NodeKind::Symlink, FileType::Symlink),
    (NodeKind::Dev, FileType::BlockDevice),
    (NodeKind::Chardev, FileType::CharacterDevice),
    (NodeKind::Fifo, FileType::Fifo),
    (NodeKind::Socket, FileType::Socket),
];

/// Leaves out what differs between two copies of one file, so that an unchanged directory gives the same tree.
pub fn node_of(name: &[u8], file: &Metadata, extended: ExtendedAttributes) -> io::Result<Node> {
    let kind = KINDS.iter().find(|(_, known)| *known == FileType::from_raw_mode(file.mode()));
    let kind = kind.ok_or(io::ErrorKind::Unsupported)?.0;
    let mut node = Node::new(name, kind, file.mode(), Time::unix(file.mtime(), file.mtime_nsec()));
    (node.uid, node.gid, node.device) = (file.uid(), file.gid(), file.rdev());
    node.size = if file.is_file() { file.len() } else { 0 };
    if !file.is_dir() && file.nlink() > 1 {
        (node.inode, node.links) = (file.ino(), file.nlink());
    }
    let attribute = |(name, value): (Vec<u8>, _)| Attribute {
        name: String::from_utf8_lossy(&name).into(),
        value: Some(Binary(value)),
    };
    node.extended_attributes = extended.into_iter().map(attribute).collect();
    Ok(node)
}

pub fn file_type_of(node: &Node) -> Option<FileType> {
    KINDS.iter().find(|(kind, _)| *kind == node.kind).map(|(_, file_type)| *file_type)
}

pub fn attributes_of(node: &Node) -> Attributes {
    let nanoseconds = node.mtime.0.as_nanosecond();
    let part = |number: i128| number.try_into().unwrap_or_default();
    let time = Timespec {
        tv_sec: part(nanoseconds.div_euclid(1_000_000_000)),
        tv_nsec: part(nanoseconds.rem_euclid(1_000_000_000)),
    };
    let pair =
        |Attribute { name, value }: Attribute| (name.into_bytes(), value.map(|value| value.0).unwrap_or_default());
    Attributes {
        uid: node.uid,
        gid: node.gid,
        mode: node.permissions(),
        times: Timestamps { last_access: time, last_modification: time },
        extended: node.extended_attributes.iter().cloned().map(pair).collect(),
    }
}

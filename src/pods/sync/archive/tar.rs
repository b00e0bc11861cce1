//! Unpacks a tar, as GNU tar does. Blocks.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use tar_core::{
    Header, SparseEntry,
    parse::{Limits, ParseEvent, ParsedEntry, Parser},
};

use super::{
    reader::{Lookahead, Timed},
    sparse::Expanded,
};
use crate::{
    host::error::{IoContext, Result},
    pods::sync::builder::Builder,
};

pub const BLOCK: usize = 512;
/// An entry's headers, with the map of a sparse file, are read into memory.
const MAX_HEADER_BYTES: usize = 8 << 20;
const MAX_SPARSE_PARTS: usize = 200_000;
const MAX_PADDING_BYTES: u64 = 64 << 20;

struct Entry {
    /// The header's type flag.
    kind: u8,
    path: PathBuf,
    target: PathBuf,
    is_executable: bool,
    modified: Option<SystemTime>,
    /// How many bytes follow the headers.
    stored: u64,
    /// For a sparse file, its parts and its whole size.
    sparse: Option<(Vec<SparseEntry>, u64)>,
}

/// Whether `start` is the first block of a tar. The oldest format has no magic number, so only the checksum tells.
pub fn is_start(start: &[u8]) -> bool {
    <&[u8; BLOCK]>::try_from(start)
        .is_ok_and(|block| *block == [0; BLOCK] || Header::from_bytes(block).verify_checksum().is_ok())
}

/// `has_checksum`: the input itself fails if it is cut short, so the tar needs no blocks of zeros to mark its end.
pub fn unpack(
    mut input: Lookahead<impl Read>,
    builder: &mut Builder,
    has_checksum: bool,
    deadline: Instant,
) -> Result<()> {
    let mut parser = Parser::new(Limits { max_sparse_entries: MAX_SPARSE_PARTS, ..Limits::default() });
    // Such as an owner's name that is not UTF-8, or a time before 1970.
    parser.set_ignore_pax_errors(true);
    parser.set_allow_empty_path(true);
    while let Some(entry) = next_entry(&mut parser, &mut input, has_checksum).doing("read the archive")? {
        let name = entry.path.to_string_lossy().into_owned();
        unpack_entry(entry, &mut input, builder, deadline).doing(format_args!("unpack {name:?}"))?;
    }
    // gzip's checksum comes after the padding.
    match input.skip(MAX_PADDING_BYTES) {
        Ok(true) => Err(io::Error::other("more than 64 MiB follow its last entry")),
        skipped => skipped.map(drop),
    }
    .doing("read the archive's end")
}

fn next_entry(parser: &mut Parser, input: &mut Lookahead<impl Read>, has_checksum: bool) -> io::Result<Option<Entry>> {
    let mut wanted = BLOCK;
    loop {
        let ahead = input.peek(wanted)?;
        let (consumed, entry) = match parser.parse(ahead).map_err(io::Error::other)? {
            ParseEvent::NeedData { .. } if ahead.len() < wanted => {
                let has_ended = ahead.iter().all(|byte| *byte == 0) && (has_checksum || ahead.len() >= BLOCK);
                return if has_ended { Ok(None) } else { Err(cut_short()) };
            }
            ParseEvent::NeedData { .. } if wanted >= MAX_HEADER_BYTES => {
                return Err(io::Error::other("an entry has more than 8 MiB of headers"));
            }
            ParseEvent::NeedData { .. } => {
                wanted *= 2;
                continue;
            }
            ParseEvent::End { .. } => return Ok(None),
            ParseEvent::GlobalExtensions { consumed, .. } => (consumed, None),
            ParseEvent::Entry { consumed, entry } => (consumed, Some(Entry::of(&entry, None))),
            ParseEvent::SparseEntry { consumed, entry, sparse_map, real_size } => {
                (consumed, Some(Entry::of(&entry, Some((sparse_map, real_size)))))
            }
        };
        input.skip(consumed as u64)?;
        if entry.is_some() {
            return Ok(entry);
        }
        wanted = BLOCK;
    }
}

impl Entry {
    fn of(parsed: &ParsedEntry, sparse: Option<(Vec<SparseEntry>, u64)>) -> Self {
        let kind = parsed.entry_type.to_byte();
        Self {
            kind,
            path: OsStr::from_bytes(&parsed.path).into(),
            target: OsStr::from_bytes(parsed.link_target.as_deref().unwrap_or_default()).into(),
            is_executable: parsed.mode & 0o100 != 0,
            modified: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(parsed.mtime)),
            // Some programs give a hard link or a directory the size that it has on disk.
            stored: if matches!(kind, b'1' | b'5') { 0 } else { parsed.size },
            sparse,
        }
    }
}

fn unpack_entry(
    entry: Entry,
    input: &mut Lookahead<impl Read>,
    builder: &mut Builder,
    deadline: Instant,
) -> io::Result<()> {
    let Entry { kind, path, target, is_executable, modified, stored, sparse } = entry;
    let mut contents = input.take(stored);
    match kind {
        b'0' if path.as_os_str().as_bytes().ends_with(b"/") => builder.directory(&path)?,
        b'0' | b'7' | b'S' => {
            let (parts, size) = sparse.unwrap_or_else(|| (vec![SparseEntry { offset: 0, length: stored }], stored));
            // The holes of a sparse file take time without being read from the archive.
            let whole = Timed(Expanded::new(&mut contents, parts, size)?, deadline);
            if builder.file(&path, whole, is_executable, modified)? != size {
                return Err(cut_short());
            }
        }
        b'1' => builder.hard_link(&path, None, &target)?,
        b'2' => builder.symlink(&path, &target)?,
        // `tar --listed-incremental` writes a directory as D, with the names in it as its contents.
        b'5' | b'D' => builder.directory(&path)?,
        // The label of `tar --label`.
        b'V' => {}
        b'M' => return Err(io::Error::other("it began in another volume of the archive")),
        _ => return Err(io::Error::other("it is neither a file, a directory nor a link")),
    }
    let unread = contents.limit().saturating_add(stored.wrapping_neg() % BLOCK as u64);
    if input.skip(unread)? { Ok(()) } else { Err(cut_short()) }
}

fn cut_short() -> io::Error {
    io::Error::other("the archive is cut short")
}

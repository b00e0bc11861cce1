//! Unpacks a tar. Blocks.

use std::{
    cell::Cell,
    io::{self, Read},
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use tar::EntryType;

use super::reader::{LimitedReader, MAX_OVERHEAD};
use crate::{
    host::error::{HostError, IoContext, Result},
    pods::sync::builder::Builder,
};

/// Whether `start` is a tar header. The oldest format has no magic number, so only the checksum tells.
pub fn is_header(start: &[u8]) -> bool {
    if start.len() != 512 {
        return false;
    }
    let found = tar::Header::from_byte_slice(start);
    let mut expected = found.clone();
    expected.set_cksum();
    found.cksum().is_ok_and(|sum| expected.cksum().is_ok_and(|expected| sum == expected))
}

pub fn unpack(input: impl Read, builder: &mut Builder, deadline: Instant) -> Result<()> {
    let allowed = Cell::new(MAX_OVERHEAD);
    let mut archive = tar::Archive::new(LimitedReader { input, allowed: &allowed, deadline });
    for entry in archive.entries().doing("read the archive")? {
        let mut entry = entry.doing("read the archive")?;
        let path = entry.path().doing("read the archive")?.into_owned();
        unpack_entry(&mut entry, &path, &allowed, deadline, builder)
            .doing(format_args!("unpack {:?}", path.to_string_lossy()))?;
        allowed.set(MAX_OVERHEAD);
    }
    // A tar ends in two blocks of zeros, of which one has been read. After them comes gzip's checksum.
    let rest = io::copy(&mut archive.into_inner(), &mut io::sink()).doing("read the archive's end")?;
    if rest == 0 { Err(HostError::unreadable("the archive", "it is cut short")) } else { Ok(()) }
}

fn unpack_entry(
    entry: &mut tar::Entry<impl Read>,
    path: &Path,
    allowed: &Cell<u64>,
    deadline: Instant,
    builder: &mut Builder,
) -> io::Result<()> {
    let (header, size) = (entry.header().clone(), entry.size());
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    let is_sparse =
        |field: io::Result<tar::PaxExtension>| field.is_ok_and(|field| field.key_bytes().starts_with(b"GNU.sparse."));
    if entry.pax_extensions()?.is_some_and(|mut fields| fields.any(is_sparse)) {
        return Err(io::Error::other("it is a sparse file in pax format; make the archive without --sparse"));
    }
    match header.entry_type() {
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => builder.directory(path),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            allowed.set(u64::MAX);
            let modified =
                header.mtime().ok().and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time)));
            // The holes of a sparse file take time without being read from the archive.
            let contents = LimitedReader { input: entry, allowed: &Cell::new(u64::MAX), deadline };
            let written = builder.file(path, contents, header.mode()? & 0o100 != 0, modified)?;
            if written == size { Ok(()) } else { Err(io::Error::other("the archive is cut short")) }
        }
        EntryType::Directory => builder.directory(path),
        EntryType::Symlink => builder.symlink(path, &target),
        EntryType::Link => builder.hard_link(path, None, &target),
        EntryType::XGlobalHeader => Ok(()),
        _ => Err(io::Error::other("it is neither a file, a directory nor a link")),
    }
}

//! Unpacks a tar, a gzipped tar or a zip, told apart by their first bytes. It blocks.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::{Job, builder::Builder};
use crate::model::error::{Error, IoContext, Result};

/// For an entry's headers, which are read into memory, and for what follows the last entry.
const MAX_OVERHEAD: u64 = 1 << 20;

pub fn unpack(archive: &File, job: &Job) -> Result<()> {
    let mut start = [0; 512];
    let length = archive.read_at(&mut start, 0).doing("read the archive")?;
    let (mut builder, input) = (job.builder(), BufReader::new(archive));
    match &start[..length] {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip(input, &mut builder, job.deadline),
        [0x1f, 0x8b, ..] => tar(MultiGzDecoder::new(input), &mut builder, job.deadline),
        start if is_tar_header(start) || start == [0; 512] => tar(input, &mut builder, job.deadline),
        _ => Err(Error::invalid(
            "unpack",
            "the download is not a tar, a gzipped tar or a zip; other kinds are not supported",
        )),
    }
}

/// The oldest format has no magic number, so only the checksum tells.
fn is_tar_header(start: &[u8]) -> bool {
    if start.len() != 512 {
        return false;
    }
    let found = tar::Header::from_byte_slice(start);
    let mut expected = found.clone();
    expected.set_cksum();
    found.cksum().is_ok_and(|sum| expected.cksum().is_ok_and(|expected| sum == expected))
}

/// Gives out only as many bytes as have been allowed, and none past the deadline.
struct Rationed<'a, R> {
    input: R,
    allowed: &'a Cell<u64>,
    deadline: Instant,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() >= self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let count = self.input.read(buffer)?;
        let left = self.allowed.get().checked_sub(count as u64);
        self.allowed
            .set(left.ok_or_else(|| io::Error::other("it has more than 1 MiB of headers or padding in one place"))?);
        Ok(count)
    }
}

fn tar(input: impl Read, builder: &mut Builder, deadline: Instant) -> Result<()> {
    let allowed = Cell::new(MAX_OVERHEAD);
    let mut archive = tar::Archive::new(Rationed { input, allowed: &allowed, deadline });
    for entry in archive.entries().doing("read the archive")? {
        let mut entry = entry.doing("read the archive")?;
        let path = entry.path().doing("read the archive")?.into_owned();
        tar_entry(&mut entry, &path, &allowed, deadline, builder)
            .doing(format_args!("unpack {:?}", path.to_string_lossy()))?;
        allowed.set(MAX_OVERHEAD);
    }
    // A tar ends in two blocks of zeros, of which one has been read. After them comes gzip's checksum.
    let rest = io::copy(&mut archive.into_inner(), &mut io::sink()).doing("read the archive's end")?;
    if rest == 0 { Err(Error::unreadable("the archive", "it is cut short")) } else { Ok(()) }
}

fn tar_entry(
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
            let contents = Rationed { input: entry, allowed: &Cell::new(u64::MAX), deadline };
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

fn zip(input: BufReader<&File>, builder: &mut Builder, deadline: Instant) -> Result<()> {
    let unreadable = |problem| Error::unreadable("the archive", problem);
    let mut archive = zip::ZipArchive::new(input).map_err(unreadable)?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(unreadable)?;
        // Some Windows programs part directories with backslashes.
        let name = entry.name().map_err(unreadable)?.replace('\\', "/");
        let (path, is_link, mode) = (Path::new(&name), entry.is_symlink(), entry.unix_mode().unwrap_or_default());
        let contents =
            Rationed { input: entry, allowed: &Cell::new(if is_link { MAX_OVERHEAD } else { u64::MAX }), deadline };
        let unpacked = if name.ends_with('/') {
            builder.directory(path)
        } else if is_link {
            io::read_to_string(contents).and_then(|target| builder.symlink(path, Path::new(&target)))
        } else {
            builder.file(path, contents, mode & 0o100 != 0, None).map(drop)
        };
        unpacked.doing(format_args!("unpack {name:?}"))?;
    }
    Ok(())
}

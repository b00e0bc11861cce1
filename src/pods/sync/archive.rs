//! Unpacks a tar, a gzipped tar or a zip, told apart by their first bytes. It blocks.

use std::{
    cell::Cell,
    collections::HashSet,
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;
use zip::System;

use super::builder::{Builder, normal_form};
use crate::{
    host::error::{HostError, IoContext},
    model::{error::ModelError, source::encoding::NameEncoding},
    pods::error::Result,
};

/// For an entry's headers, which are read into memory, and for what follows the last entry.
const MAX_OVERHEAD: u64 = 1 << 20;
/// The flag of a zip entry that says that its name is UTF-8.
const UTF8_FLAG: u16 = 1 << 11;

pub fn unpack(archive: &File, builder: &mut Builder, names: Option<NameEncoding>, deadline: Instant) -> Result<()> {
    let mut start = [0; 512];
    let length = archive.read_at(&mut start, 0).doing("read the archive")?;
    let input = BufReader::new(archive);
    match &start[..length] {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip(input, builder, names, deadline),
        [0x1f, 0x8b, ..] => tar(MultiGzDecoder::new(input), builder, deadline),
        start if is_tar_header(start) || start == [0; 512] => tar(input, builder, deadline),
        _ => Err(ModelError::invalid(
            "unpack",
            "the download is not a tar, a gzipped tar or a zip; other kinds are not supported",
        )
        .into()),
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
    if rest == 0 { Err(HostError::unreadable("the archive", "it is cut short").into()) } else { Ok(()) }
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

fn zip(input: BufReader<&File>, builder: &mut Builder, names: Option<NameEncoding>, deadline: Instant) -> Result<()> {
    let unreadable = |problem| HostError::unreadable("the archive", problem);
    let (mut archive, mut taken) = (zip::ZipArchive::new(input).map_err(unreadable)?, HashSet::new());
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(unreadable)?;
        let is_unix = matches!(entry.system(), System::Unix | System::OsDarwin);
        let encoding = names.filter(|_| entry.flags().as_u16() & UTF8_FLAG == 0);
        // Programs on Unix write UTF-8 without setting the flag. Elsewhere, bytes that pass for it may be a code page.
        let may_be_utf8 = is_unix || entry.flags().as_u16() & UTF8_FLAG != 0;
        let name = zip_text(entry.name_raw(), encoding, may_be_utf8).doing("read a name in the archive")?;
        // Some Windows programs part directories with backslashes. In CP932 that byte can also end a character.
        let name = if is_unix { name } else { name.replace('\\', "/") };
        let (path, is_link, mode) = (Path::new(&name), entry.is_symlink(), entry.unix_mode().unwrap_or_default());
        let mut contents =
            Rationed { input: entry, allowed: &Cell::new(if is_link { MAX_OVERHEAD } else { u64::MAX }), deadline };
        let mut unpack = || {
            if name.ends_with('/') {
                builder.directory(path)
            } else if !taken.insert(normal_form(path)?) {
                Err(io::Error::other("an entry with another name has the same path"))
            } else if is_link {
                let mut target = Vec::new();
                contents.read_to_end(&mut target)?;
                builder.symlink(path, Path::new(&zip_text(&target, encoding, true)?))
            } else {
                builder.file(path, &mut contents, mode & 0o100 != 0, None).map(drop)
            }
        };
        unpack().doing(format_args!("unpack {name:?}"))?;
    }
    Ok(())
}

fn zip_text(bytes: &[u8], encoding: Option<NameEncoding>, may_be_utf8: bool) -> io::Result<String> {
    let text = match encoding {
        Some(encoding) => encoding.decode(bytes),
        None => String::from_utf8(bytes.into()).ok().filter(|text| may_be_utf8 || text.is_ascii()),
    };
    text.ok_or_else(|| {
        let name = bytes.escape_ascii();
        io::Error::other(match encoding {
            Some(encoding) => format!("\"{name}\" is not {}; check http.nameEncoding", encoding.name()),
            None => format!(
                "the zip does not say what encoding \"{name}\" is in; name it in http.nameEncoding, such as cp437, \
                 cp866, cp932 or utf-8"
            ),
        })
    })
}

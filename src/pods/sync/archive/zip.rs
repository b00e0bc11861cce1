//! Unpacks a zip. Blocks.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Instant,
};

use deflate64::Deflate64Decoder;
use flate2::read::DeflateDecoder;
use rawzip::{
    CompressionMethod, CreatorSystem, FileReader, RECOMMENDED_BUFFER_SIZE, ZipArchive, ZipFileHeaderRecord,
    extra_fields::ExtraFieldId,
};

use super::reader::Timed;
use crate::{
    host::error::{HostError, IoContext, Result},
    model::source::encoding::NameEncoding,
    pods::sync::builder::{Builder, normal_form},
};

type Archive = ZipArchive<FileReader>;

/// An entry's name, extra fields and comment can each have 64 KiB.
const MAX_HEADER_BYTES: usize = 4 * RECOMMENDED_BUFFER_SIZE;
const MAX_LINK_BYTES: u64 = 4096;

/// Reads only the end of the archive.
pub fn open(file: &File) -> Result<Archive> {
    let opened = ZipArchive::from_file(file.try_clone().doing("read the archive")?, &mut vec![0; MAX_HEADER_BYTES]);
    opened.map_err(|error| HostError::unreadable("the archive", format!("it is damaged or cut short ({error})")))
}

/// Goes through the whole directory, whatever count its end gives: macOS and old Java let that wrap at 65,536.
pub fn unpack(archive: &Archive, builder: &mut Builder, names: Option<NameEncoding>, deadline: Instant) -> Result<()> {
    builder.tally.expect_entries(archive.entries_hint()).doing("accept the archive")?;
    let (mut buffer, mut taken, mut count) = (vec![0; MAX_HEADER_BYTES], HashSet::new(), 0);
    let mut entries = archive.entries(&mut buffer);
    while let Some(header) = entries.next_entry().map_err(|error| HostError::unreadable("the archive", error))? {
        let encoding = names.filter(|_| !header.flags().is_utf8());
        let name = name_of(&header, encoding).doing("read a name in the archive")?;
        let contents = || Ok(Timed(contents_of(archive, &header)?, deadline));
        unpack_entry(&header, &name, encoding, contents, &mut taken, builder).doing(format_args!("unpack {name:?}"))?;
        count += 1;
    }
    if count < archive.entries_hint() {
        return Err(HostError::unreadable("the archive", "its directory is cut short"));
    }
    Ok(())
}

fn unpack_entry<R: Read>(
    header: &ZipFileHeaderRecord,
    name: &str,
    encoding: Option<NameEncoding>,
    contents: impl FnOnce() -> io::Result<R>,
    taken: &mut HashSet<PathBuf>,
    builder: &mut Builder,
) -> io::Result<()> {
    const FILE_TYPE: u32 = 0o170_000;
    const DIRECTORY: u32 = 0o040_000;
    let (path, mode) = (Path::new(name), header.mode());
    if name.ends_with('/') || mode.value() & FILE_TYPE == DIRECTORY && header.uncompressed_size_hint() == 0 {
        builder.directory(path)
    } else if !taken.insert(normal_form(path)?) {
        Err(io::Error::other("another entry has the same path"))
    } else if mode.is_symlink() {
        let mut target = Vec::new();
        contents()?.take(MAX_LINK_BYTES + 1).read_to_end(&mut target)?;
        builder.symlink(path, Path::new(&decode_name(&target, encoding, true)?))
    } else {
        builder.file(path, contents()?, is_from_unix(header) && mode.permissions() & 0o100 != 0, None).map(drop)
    }
}

/// The reader fails unless the contents have the size and the checksum that the archive gives.
fn contents_of<'a>(archive: &'a Archive, header: &ZipFileHeaderRecord) -> io::Result<impl Read + use<'a>> {
    if header.flags().is_encrypted() {
        return Err(io::Error::other("it is encrypted"));
    }
    let entry = archive.get_entry(header.wayfinder()).map_err(io::Error::other)?;
    let plain: Box<dyn Read> = match header.compression_method() {
        CompressionMethod::STORE => Box::new(entry.reader()),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
        // Windows Explorer uses it for large files.
        CompressionMethod::DEFLATE64 => Box::new(Deflate64Decoder::new(entry.reader())),
        other => return Err(io::Error::other(format!("it is compressed with {other}; make the zip with deflate"))),
    };
    Ok(entry.verifying_reader(plain))
}

fn is_from_unix(header: &ZipFileHeaderRecord) -> bool {
    matches!(header.version_made_by().creator_system(), CreatorSystem::UNIX | CreatorSystem::MACOS)
}

fn name_of(header: &ZipFileHeaderRecord, encoding: Option<NameEncoding>) -> io::Result<String> {
    let (raw, is_unix) = (header.file_path().as_bytes(), is_from_unix(header));
    // WinZip and WinRAR add the name in UTF-8, after a version and the checksum of the name that it stands for.
    let prefix = [&[1], &crc32fast::hash(raw).to_le_bytes()[..]].concat();
    let mut unicode = header.extra_fields().filter(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNICODE_PATH);
    let name =
        match unicode.find_map(|(_, field)| field.strip_prefix(prefix.as_slice())).filter(|name| !name.is_empty()) {
            Some(name) => decode_name(name, None, true)?,
            // Programs on Unix write UTF-8 without setting the flag. Elsewhere, bytes that pass for it may be a code page.
            None => decode_name(raw, encoding, is_unix || header.flags().is_utf8())?,
        };
    // Some Windows programs separate directories with backslashes. In CP932 that byte can also end a character.
    Ok(if is_unix { name } else { name.replace('\\', "/") })
}

fn decode_name(bytes: &[u8], encoding: Option<NameEncoding>, may_be_utf8: bool) -> io::Result<String> {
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

//! Unpacks a tar, a gzipped tar or a zip for a sync, telling them apart by their contents. Blocks.
//!
//! Every entry goes through a `Builder`, so an archive cannot write outside the tree or exceed the limits.

mod reader;
mod sparse;
mod tar;
mod zip;

use std::{fs::File, io::BufReader, time::Instant};

use self::reader::{Lookahead, Timed};
use super::builder::Builder;
use crate::{
    host::error::IoContext,
    model::{error::ModelError, source::encoding::NameEncoding},
    pods::error::Result,
    web::compression::{GZIP_MAGIC, Gunzip},
};

/// How the files start that people take for archives.
const OTHER_KINDS: [(&[u8], &str); 7] = [
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"BZh", "compressed with bzip2"),
    (b"7z\xbc\xaf", "a 7z archive"),
    (b"Rar!", "a RAR archive"),
    (b"<", "a web page or XML, such as a page to sign in"),
    (b"version https://git-lfs", "a Git LFS pointer"),
];

pub fn unpack(archive: &File, builder: &mut Builder, names: Option<NameEncoding>, deadline: Instant) -> Result<()> {
    let mut input = Lookahead::new(Timed(BufReader::new(archive), deadline));
    let start = input.peek(tar::BLOCK).doing("read the archive")?.to_vec();
    if tar::is_start(&start) {
        return Ok(tar::unpack(input, builder, false, deadline)?);
    }
    let kind = if start.starts_with(&GZIP_MAGIC) {
        let mut plain = Lookahead::new(Timed(Gunzip::new(BufReader::new(input)), deadline));
        if tar::is_start(plain.peek(tar::BLOCK).doing("read the archive")?) {
            return Ok(tar::unpack(plain, builder, true, deadline)?);
        }
        Some("another file that is compressed with gzip")
    } else if let Some((_, kind)) = OTHER_KINDS.iter().find(|(magic, _)| start.trim_ascii_start().starts_with(magic)) {
        Some(*kind)
    } else {
        // A zip is known by its end. A program that unpacks it may come first.
        match zip::open(archive) {
            Ok(zip) => return Ok(zip::unpack(&zip, builder, names, deadline)?),
            Err(error) if start.starts_with(b"PK") => return Err(error.into()),
            Err(_) => None,
        }
    };
    let found = kind.map(|kind| format!(", but {kind}")).unwrap_or_default();
    let problem = format!("the download is not a tar, a gzipped tar or a zip{found}; other kinds are not supported");
    Err(ModelError::invalid("unpack", problem).into())
}

//! Unpacks a zip. Blocks.

use std::{
    cell::Cell,
    collections::HashSet,
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
    time::Instant,
};

use zip::System;

use super::reader::{LimitedReader, MAX_OVERHEAD};
use crate::{
    host::error::{HostError, IoContext, Result},
    model::source::encoding::NameEncoding,
    pods::sync::builder::{Builder, normal_form},
};

/// Set on an entry whose name is UTF-8.
const UTF8_FLAG: u16 = 1 << 11;

pub fn unpack(
    input: BufReader<&File>,
    builder: &mut Builder,
    names: Option<NameEncoding>,
    deadline: Instant,
) -> Result<()> {
    let unreadable = |problem| HostError::unreadable("the archive", problem);
    let (mut archive, mut taken) = (zip::ZipArchive::new(input).map_err(unreadable)?, HashSet::new());
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(unreadable)?;
        let is_unix = matches!(entry.system(), System::Unix | System::OsDarwin);
        let encoding = names.filter(|_| entry.flags().as_u16() & UTF8_FLAG == 0);
        // Programs on Unix write UTF-8 without setting the flag. Elsewhere, bytes that pass for it may be a code page.
        let may_be_utf8 = is_unix || entry.flags().as_u16() & UTF8_FLAG != 0;
        let name = decode_name(entry.name_raw(), encoding, may_be_utf8).doing("read a name in the archive")?;
        // Some Windows programs separate directories with backslashes. In CP932 that byte can also end a character.
        let name = if is_unix { name } else { name.replace('\\', "/") };
        let (path, is_link, mode) = (Path::new(&name), entry.is_symlink(), entry.unix_mode().unwrap_or_default());
        let mut contents = LimitedReader {
            input: entry,
            allowed: &Cell::new(if is_link { MAX_OVERHEAD } else { u64::MAX }),
            deadline,
        };
        let mut unpack = || {
            if name.ends_with('/') {
                builder.directory(path)
            } else if !taken.insert(normal_form(path)?) {
                Err(io::Error::other("an entry with another name has the same path"))
            } else if is_link {
                let mut target = Vec::new();
                contents.read_to_end(&mut target)?;
                builder.symlink(path, Path::new(&decode_name(&target, encoding, true)?))
            } else {
                builder.file(path, &mut contents, mode & 0o100 != 0, None).map(drop)
            }
        };
        unpack().doing(format_args!("unpack {name:?}"))?;
    }
    Ok(())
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

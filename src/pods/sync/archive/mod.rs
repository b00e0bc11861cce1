//! Unpacks a tar, a gzipped tar or a zip for a sync, telling them apart by their first bytes. Blocks.
//!
//! Every entry goes through a `Builder`, so an archive cannot write outside the tree or exceed the limits.

mod reader;
mod tar;
mod zip;

use std::{fs::File, io::BufReader, os::unix::fs::FileExt, time::Instant};

use flate2::bufread::MultiGzDecoder;

use super::builder::Builder;
use crate::{
    host::error::IoContext,
    model::{error::ModelError, source::encoding::NameEncoding},
    pods::error::Result,
};

pub fn unpack(archive: &File, builder: &mut Builder, names: Option<NameEncoding>, deadline: Instant) -> Result<()> {
    let mut start = [0; 512];
    let length = archive.read_at(&mut start, 0).doing("read the archive")?;
    let input = BufReader::new(archive);
    match &start[..length] {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip::unpack(input, builder, names, deadline)?,
        [0x1f, 0x8b, ..] => tar::unpack(MultiGzDecoder::new(input), builder, deadline)?,
        start if tar::is_header(start) || start == [0; 512] => tar::unpack(input, builder, deadline)?,
        _ => {
            let problem = "the download is not a tar, a gzipped tar or a zip; other kinds are not supported";
            return Err(ModelError::invalid("unpack", problem).into());
        }
    }
    Ok(())
}

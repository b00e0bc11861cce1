//! Undoes the compression that an HTTP server applied to a response, whether requested or not. Blocks.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};
use http::{HeaderMap, Response, header};

use super::transport::Body;

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The codings that compress. Any other is a mistake of the uploader's, such as `utf-8`, and changes no byte.
const COMPRESSING: [&str; 9] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress", "x-compress", "dcb", "dcz"];

/// The codings of a response, in the order in which they were applied.
pub struct Compression(Vec<String>);

impl Compression {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let values = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let lists: Vec<_> = values.iter().flatten().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        Self::named(&lists)
    }

    /// Takes the values of the headers that name codings.
    pub fn named(lists: &[impl AsRef<str>]) -> Option<Self> {
        let names = lists.iter().flat_map(|list| list.as_ref().split(',')).map(|name| name.trim().to_ascii_lowercase());
        let names: Vec<String> = names.filter(|name| COMPRESSING.contains(&name.as_str())).collect();
        (!names.is_empty()).then_some(Self(names))
    }

    pub fn undo<'a>(&self, input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        let mut input = BufReader::new(input);
        let start = input.fill_buf()?;
        let is_zlib = matches!(start, [first, second, ..] if first & 0x0f == 8 && u16::from_be_bytes([*first, *second]) % 31 == 0);
        match self.0.join(", ").as_str() {
            "gzip" | "x-gzip" if start.first() == GZIP_MAGIC.first() => Ok(Box::new(Gunzip::new(input))),
            // Uploaders set the header on whole folders, whatever is in them.
            "gzip" | "x-gzip" => Ok(Box::new(input)),
            "deflate" if is_zlib => Ok(Box::new(ZlibDecoder::new(input))),
            "deflate" => Ok(Box::new(DeflateDecoder::new(input))),
            other => Err(io::Error::other(format!(
                "the server sent it with the Content-Encoding {other:?}, and only gzip and deflate can be undone"
            ))),
        }
    }
}

pub fn plain_body(response: Response<Body>) -> io::Result<Box<dyn Read>> {
    let (compression, body) = (Compression::of(response.headers()), response.into_body());
    match compression {
        Some(compression) => compression.undo(body),
        None => Ok(Box::new(body)),
    }
}

/// Returns the decompressed body, truncated to `max_bytes`.
pub fn text_of(response: Response<Body>, max_bytes: u64) -> io::Result<String> {
    io::read_to_string(plain_body(response)?.take(max_bytes))
}

/// Decompresses all members of a gzip file. Unlike flate2's own decoder for that, it passes over zeros after a member,
/// with which bsdtar and tape drives fill their last block.
pub struct Gunzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Gunzip<R> {
    pub fn new(input: R) -> Self {
        Self(Some(GzDecoder::new(input)))
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            match skip_zeros(member.get_mut())? {
                None => self.0 = None,
                Some(next) if next == GZIP_MAGIC[0] => {
                    self.0 = self.0.take().map(|done| GzDecoder::new(done.into_inner()));
                }
                Some(_) => return Err(io::Error::other("other data follows the end of its gzip stream")),
            }
        }
        Ok(0)
    }
}

/// Returns the first byte that is not zero, and leaves it unread.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        let ahead = input.fill_buf()?;
        match ahead.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(ahead.first().copied()),
            zeros => input.consume(zeros),
        }
    }
}

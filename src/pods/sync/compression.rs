//! Undoes the compression that an HTTP server applied to a response, whether requested or not. Blocks.

use std::io::{self, Read};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, Response, header};
use ureq::Body;

/// Codings that change no byte: the standard ones, and values that uploaders often set by mistake.
const PLAIN: [&str; 7] = ["", "identity", "chunked", "aws-chunked", "none", "binary", "utf-8"];

/// The codings of a response, in the order in which they were applied.
pub struct Compression(Vec<String>);

impl Compression {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let values = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let lists: Vec<_> = values.iter().flatten().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        let names = lists.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
        let names: Vec<String> = names.filter(|name| !PLAIN.contains(&name.as_str())).collect();
        (!names.is_empty()).then_some(Self(names))
    }

    pub fn undo<'a>(&self, input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        match self.0.join(", ").as_str() {
            "gzip" | "x-gzip" => Ok(Box::new(MultiGzDecoder::new(input))),
            "deflate" => Ok(Box::new(ZlibDecoder::new(input))),
            other => Err(io::Error::other(format!(
                "the server sent it with the Content-Encoding {other:?}, and only gzip and deflate can be undone"
            ))),
        }
    }
}

pub fn plain_body(response: Response<Body>) -> io::Result<Box<dyn Read>> {
    let (compression, body) = (Compression::of(response.headers()), response.into_body().into_reader());
    match compression {
        Some(compression) => compression.undo(body),
        None => Ok(Box::new(body)),
    }
}

/// Returns the decompressed body, truncated to `max_bytes`.
pub fn text_of(response: Response<Body>, max_bytes: u64) -> io::Result<String> {
    io::read_to_string(plain_body(response)?.take(max_bytes))
}

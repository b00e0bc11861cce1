//! Downloads one file over HTTP into the work directory, unless the server says that it is unchanged. Blocks.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use http::{HeaderMap, Response, StatusCode, header};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use ureq::Body;

use super::{
    compression::Compression,
    job::Job,
    limits::Tally,
    version::Version,
    web::{Answer, Client, Credentials},
};
use crate::{
    host::error::IoContext,
    model::{id::digest, source::http::Http},
    pods::error::Result,
};

/// The file's name in the work directory.
pub const FILE: &str = "download";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Returns the source's version, whose revision is the file's SHA-256, and the file unless the server answered 304.
pub fn if_modified(source: &Http, job: &Job) -> Result<(Version, Option<File>)> {
    let Http { url, login, ca_certificate, .. } = source;
    let (what, current) = (url.to_string(), job.current_version());
    let credentials: Vec<_> = login.iter().map(|login| Credentials::basic(url, login)).collect();
    let client = Client::new(ca_certificate.as_deref(), job.deadline)?;
    let get = |condition: Option<_>| client.follow(&what, url, &Vec::from_iter(condition), credentials.clone(), None);
    let mut answer = get(current.and_then(|current| current.condition.clone()))?;
    if answer.response.status() == StatusCode::NOT_MODIFIED
        && current.is_some_and(|current| current.found_at != Some(place_of(&answer)))
    {
        answer = get(None)?;
    }
    let found_at = Some(place_of(&answer));
    let response = match (answer.response.status(), current) {
        (StatusCode::OK, _) => answer.response,
        (StatusCode::NOT_MODIFIED, Some(current)) => return Ok((current.clone(), None)),
        _ => return Err(answer.status_error(what)),
    };
    let condition = next_condition(response.headers());
    let name = file_name(&url.path);
    let is_named_gzip = [&b".gz"[..], b".tgz", b".svgz"].iter().any(|end| name.as_bytes().ends_with(end));
    let (file, revision) = save(response, is_named_gzip, job).doing(format_args!("download {what}"))?;
    Ok((Version { condition, found_at, ..Version::at(revision) }, Some(file)))
}

/// Returns the header that makes the next sync's request conditional.
fn next_condition(headers: &HeaderMap) -> Option<(String, String)> {
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(String::from);
    let by_tag = value(header::ETAG).map(|tag| (header::IF_NONE_MATCH.to_string(), tag));
    // A file that changed in this very second may change again without getting a later time.
    let time = value(header::LAST_MODIFIED).filter(|time| Some(time) != value(header::DATE).as_ref());
    by_tag.or(time.map(|time| (header::IF_MODIFIED_SINCE.to_string(), time)))
}

/// Writes the decompressed body to `FILE`. Returns the file and its revision.
fn save(response: Response<Body>, is_named_gzip: bool, job: &Job) -> io::Result<(File, String)> {
    let (path, compression) = (job.work.entry(FILE), Compression::of(response.headers()));
    let mut file = File::create_new(&path)?;
    Tally::new(job.limits).add_bytes(response.body().content_length().unwrap_or_default())?;
    Tally::new(job.limits).copy(response.into_body().into_reader(), &mut file)?;
    if let Some(compression) = compression {
        // Some servers report a .gz file's own compression as its encoding. Undoing that would leave no gzip file.
        let is_gzip = |mut input: Box<dyn Read>| {
            let mut start = [0; 2];
            input.read_exact(&mut start).is_ok() && start == GZIP_MAGIC
        };
        let sent = || File::open(&path);
        if !is_named_gzip || !is_gzip(Box::new(sent()?)) || is_gzip(compression.undo(sent()?)?) {
            let plain = compression.undo(sent()?)?;
            let draft = job.work.entry("uncompressed");
            file = File::create_new(&draft)?;
            Tally::new(job.limits).copy(plain, &mut file)?;
            fs::rename(draft, &path)?;
        }
    }
    let mut hash = Sha256::new();
    file.rewind().and_then(|()| io::copy(&mut file, &mut hash)).and_then(|_| file.rewind())?;
    Ok((file, format!("sha256:{}", hex::encode(hash.finalize()))))
}

/// Returns a digest of the final URL without its query, in which a signed link differs every time.
fn place_of(answer: &Answer) -> String {
    digest(&[&answer.url.to_string()])
}

/// Names the file after the path of the URL that the tenant wrote. The server has no say in the name.
pub fn file_name(path: &str) -> OsString {
    let path: Vec<u8> = percent_decode_str(path).collect();
    let last = path.rsplit(|byte| *byte == b'/').next().filter(|name| !matches!(*name, b"" | b"." | b".."));
    OsString::from_vec(last.unwrap_or(b"index.html").into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_is_named_by_the_last_part_of_its_path_alone() {
        let names = ["/a/model%20v2.bin", "/a/", "/a/..%2F..%2Fx", "/%2E%2E"].map(super::file_name);
        assert_eq!(names, ["model v2.bin", "index.html", "x", "index.html"]);
    }
}

//! Downloads one file over HTTP into the work directory, unless the server says that it is unchanged. Blocks.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use http::{Response, StatusCode, header};
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use super::{
    job::Job,
    limits::Tally,
    retry::Failure,
    version::Version,
    web::{Answer, Client, Credentials},
};
use crate::{
    host::error::IoContext,
    model::{id::digest, source::http::Http},
    pods::error::Result,
    web::{
        compression::{Compression, GZIP_MAGIC},
        transport::Body,
    },
};

/// The file's name in the work directory.
pub const FILE: &str = "download";
/// Reproducible builds give every file a time in 1970 or 1980. In seconds, this is the start of 1981.
const FIRST_REAL_TIME: i64 = 347_155_200;

/// Returns the source's version, whose revision is the file's SHA-256, and the file unless the server answered 304.
pub fn if_modified(source: &Http, job: &Job) -> Result<(Version, Option<File>)> {
    let client = Client::new(source.ca_certificate.as_deref(), job.deadline)?;
    client.with_retries(|| attempt(source, &client, job))
}

fn attempt(Http { url, login, .. }: &Http, client: &Client, job: &Job) -> Result<(Version, Option<File>), Failure> {
    let (what, current) = (url.to_string(), job.current_version());
    let credentials: Vec<_> = login.iter().map(|login| Credentials::basic(url, login)).collect();
    let get = |condition: Option<_>| client.follow(&what, url, &Vec::from_iter(condition), credentials.clone(), None);
    let mut answer = get(current.and_then(|current| current.condition.clone()))?;
    if answer.response.status() == StatusCode::NOT_MODIFIED
        && current.is_some_and(|current| !is_about(current, &answer))
    {
        answer = get(None)?;
    }
    let (found_at, condition) = (Some(place_of(&answer)), next_condition(&answer));
    let response = match (answer.response.status(), current) {
        (StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION, _) => answer.response,
        (StatusCode::NOT_MODIFIED, Some(current)) => return Ok((current.clone(), None)),
        _ => return Err(answer.status_error(what)),
    };

    let name = file_name(&url.path);
    let is_named_gzip = [&b".gz"[..], b".tgz", b".svgz"].iter().any(|end| name.as_bytes().ends_with(end));
    let (file, revision) = save(response, is_named_gzip, job).doing(format_args!("download {what}"))?;
    Ok((Version { condition, found_at, ..Version::at(revision) }, Some(file)))
}

/// Whether a 304 is about the file that `current` came from. A server also gives it for an older file than that.
fn is_about(current: &Version, answer: &Answer) -> bool {
    let asked_since = current.condition.as_ref().filter(|(name, _)| name == header::IF_MODIFIED_SINCE.as_str());
    let times = asked_since.zip(answer.header(&header::LAST_MODIFIED));
    current.found_at == Some(place_of(answer)) && times.is_none_or(|((_, asked), found)| asked == found)
}

/// Returns the header that makes the next sync's request conditional.
fn next_condition(answer: &Answer) -> Option<(String, String)> {
    let value = |name| answer.header(&name).map(String::from);
    // Servers make a file's ETag of its time and size, so with a fixed time neither header shows a change.
    let modified = value(header::LAST_MODIFIED).and_then(|time| DateTimeParser::new().parse_timestamp(time).ok());
    if modified.is_some_and(|time| time.as_second() < FIRST_REAL_TIME) {
        return None;
    }
    let by_tag = value(header::ETAG).map(|tag| (header::IF_NONE_MATCH.to_string(), tag));
    // A file that changed in this very second may change again without getting a later time.
    let time = value(header::LAST_MODIFIED).filter(|time| Some(time) != value(header::DATE).as_ref());
    by_tag.or(time.map(|time| (header::IF_MODIFIED_SINCE.to_string(), time)))
}

/// Writes the decompressed body to `FILE`. Returns the file and its revision.
fn save(response: Response<Body>, is_named_gzip: bool, job: &Job) -> io::Result<(File, String)> {
    let (path, compression) = (job.work.entry(FILE), Compression::of(response.headers()));
    let mut file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
    let length = response.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    Tally::new(job.limits).add_bytes(length.unwrap_or_default())?;
    Tally::new(job.limits).copy(response.into_body(), &mut file)?;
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

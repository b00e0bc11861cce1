//! One file over HTTP, kept as it is or unpacked. Its revision is its SHA-256. It blocks.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use http::{Response, StatusCode, header};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use ureq::Body;

use super::{
    Job, archive,
    atomic_writer::Version,
    builder::Tally,
    compression::Compression,
    web::{Answer, Client, Credentials},
};
use crate::{
    host::error::IoContext,
    model::{id::digest, source::Http},
    pods::error::Result,
};

const DOWNLOAD: &str = "download";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub fn fetch(Http { web, unpack, name_encoding }: &Http, job: &Job) -> Result<Version> {
    let (what, current) = (web.url.to_string(), job.current_version());
    let credentials: Vec<_> = web.login.iter().map(|login| Credentials::basic(&web.url, login)).collect();
    let client = Client::new(web.ca_certificate.as_deref(), job)?;
    let get =
        |condition: Option<_>| client.follow(&what, &web.url, &Vec::from_iter(condition), credentials.clone(), None);
    let mut answer = get(current.and_then(|current| current.condition.clone()))?;
    if answer.response.status() == StatusCode::NOT_MODIFIED
        && current.is_some_and(|current| current.found_at != Some(place_of(&answer)))
    {
        answer = get(None)?;
    }
    let found_at = Some(place_of(&answer));
    let response = match (answer.response.status(), current) {
        (StatusCode::OK, _) => answer.response,
        (StatusCode::NOT_MODIFIED, Some(current)) => return Ok(current.clone()),
        _ => return Err(answer.refusal(what)),
    };
    let value = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
    let by_tag = value(header::ETAG).map(|tag| (header::IF_NONE_MATCH.to_string(), tag));
    // A file that changed in this very second may change again without getting a later time.
    let time = value(header::LAST_MODIFIED).filter(|time| Some(time) != value(header::DATE).as_ref());
    let condition = by_tag.or(time.map(|time| (header::IF_MODIFIED_SINCE.to_string(), time)));

    let name = file_name(&web.url.path);
    let is_named_gzip = [&b".gz"[..], b".tgz", b".svgz"].iter().any(|end| name.as_bytes().ends_with(end));
    let (file, revision) = download(response, is_named_gzip, job).doing(format_args!("download {what}"))?;
    if job.current_at(&revision).is_none() {
        if *unpack {
            archive::unpack(&file, &mut job.builder(), *name_encoding, job.deadline)?;
        } else {
            fs::rename(job.work.entry(DOWNLOAD), job.tree.entry(name)).doing("keep the download")?;
        }
    }
    Ok(Version { condition, found_at, ..Version::at(revision) })
}

/// Returns the file and its revision.
fn download(response: Response<Body>, is_named_gzip: bool, job: &Job) -> io::Result<(File, String)> {
    let (path, compression) = (job.work.entry(DOWNLOAD), Compression::of(response.headers()));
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

/// Without the query, in which a signed link differs every time.
fn place_of(answer: &Answer) -> String {
    digest(&[&answer.url.to_string()])
}

/// From the URL that the user wrote, never from what the server suggests.
fn file_name(path: &str) -> OsString {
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

//! One file over HTTP, kept as it is or unpacked. Its revision is its SHA-256. It blocks.

use std::{
    fs::{self, File},
    io::{self, Seek},
};

use http::{Response, StatusCode, header};
use sha2::{Digest, Sha256};
use ureq::{Body, ResponseExt};

use super::{
    Job, archive,
    builder::Tally,
    shelf::Version,
    web::{Client, basic_authorization},
};
use crate::model::{
    address::decoded,
    error::{Error, IoContext, Result},
    id::digest,
    source::Http,
};

const MOST_REDIRECTS: u32 = 10;
const DOWNLOAD: &str = "download";

pub fn fetch(Http { web, unpack }: &Http, job: &Job) -> Result<Version> {
    let (what, current) = (web.url.to_string(), job.current.as_ref().map(|current| &current.version));
    let login = web.login.as_ref().map(|login| (header::AUTHORIZATION.to_string(), basic_authorization(login)));
    let client = Client::new(web, MOST_REDIRECTS, job)?;
    let get = |condition| client.get(&what, &web.url.with_query(), login.clone().into_iter().chain(condition));
    let mut response = get(current.and_then(|current| current.condition.clone()))?;
    if response.status() == StatusCode::NOT_MODIFIED
        && current.is_some_and(|current| current.found_at != Some(place_of(&response)))
    {
        response = get(None)?;
    }
    let found_at = Some(place_of(&response));
    match (response.status(), current) {
        (StatusCode::OK, _) => {}
        (StatusCode::NOT_MODIFIED, Some(current)) => return Ok(current.clone()),
        (status, _) => return Err(Error::fetch(what, format!("the server answered {status}"))),
    }
    let value = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
    let by_tag = value(header::ETAG).map(|tag| (header::IF_NONE_MATCH.to_string(), tag));
    // A file that changed in this very second may change again without getting a later time.
    let time = value(header::LAST_MODIFIED).filter(|time| Some(time) != value(header::DATE).as_ref());
    let condition = by_tag.or(time.map(|time| (header::IF_MODIFIED_SINCE.to_string(), time)));

    let download = || {
        let mut file = File::create_new(job.work.entry(DOWNLOAD))?;
        Tally::new(job.limits).add_bytes(response.body().content_length().unwrap_or_default())?;
        Tally::new(job.limits).copy(response.into_body().into_reader(), &mut file)?;
        let mut hash = Sha256::new();
        file.rewind().and_then(|()| io::copy(&mut file, &mut hash)).and_then(|_| file.rewind())?;
        io::Result::Ok((file, format!("sha256:{}", hex::encode(hash.finalize()))))
    };
    let (file, revision) = download().doing(format_args!("download {what}"))?;
    if job.current_at(&revision).is_none() {
        if *unpack {
            archive::unpack(&file, job)?;
        } else {
            fs::rename(job.work.entry(DOWNLOAD), job.tree.entry(file_name(&web.url.path)))
                .doing("keep the download")?;
        }
    }
    Ok(Version { revision, condition, found_at })
}

/// Without the query, in which a signed link differs every time.
fn place_of(response: &Response<Body>) -> String {
    digest(&[response.get_uri().host().unwrap_or_default(), response.get_uri().path()])
}

/// From the URL that the user wrote, never from what the server suggests.
fn file_name(path: &str) -> String {
    let path = decoded(path);
    path.rsplit('/').next().filter(|name| !["", ".", ".."].contains(name)).unwrap_or("index.html").into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_is_named_by_the_last_part_of_its_path_alone() {
        let names = ["/a/model%20v2.bin", "/a/", "/a/..%2F..%2Fx", "/%2E%2E"].map(super::file_name);
        assert_eq!(names, ["model v2.bin", "index.html", "x", "index.html"]);
    }
}

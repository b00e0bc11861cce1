//! The client of the Git LFS batch API: asks for download links, and follows them. Blocks.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::OpenOptionsExt,
};

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    file::{LfsFile, failure},
    pointer::Pointer,
};
use crate::{
    host::{dir::Dir, error::IoContext},
    model::source::url::{Url, WEB_SCHEMES},
    pods::{
        error::{PodError, Result},
        sync::{
            retry::Failure,
            web::{Client, Credentials},
        },
    },
    web::compression::{plain_body, text_of},
};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const MAX_REPLY_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_CHARS: usize = 200;

#[derive(Deserialize)]
struct BatchResponse {
    objects: Vec<BatchObject>,
}

#[derive(Deserialize)]
struct BatchObject {
    oid: String,
    /// The link needs no credentials but its own.
    authenticated: Option<bool>,
    actions: Option<HashMap<String, Link>>,
    error: Option<ObjectError>,
}

#[derive(Deserialize)]
struct ObjectError {
    message: String,
}

#[derive(Default, Deserialize)]
pub struct Link {
    pub href: Option<String>,
    header: Option<BTreeMap<String, String>>,
}

impl Link {
    /// Returns the link's URL and credentials. The headers can hold a token, so they count as credentials for that origin.
    pub fn open(&self) -> Result<(Url, Vec<Credentials>)> {
        let href = self.href.as_deref().unwrap_or_default();
        let (url, login) = Url::parse("the LFS server's link", href, WEB_SCHEMES)?;
        let headers = self.header.clone().filter(|headers| !headers.is_empty());
        let given = headers.map(|headers| Credentials { origin: url.clone(), headers: headers.into_iter().collect() });
        let credentials = given.into_iter().chain(login.map(|login| Credentials::basic(&url, &login))).collect();
        Ok((url, credentials))
    }
}

pub struct Endpoint {
    pub url: Url,
    pub credentials: Vec<Credentials>,
}

impl Endpoint {
    /// Downloads each file to its `cached` path in `work`, and verifies its SHA-256 and size.
    pub fn download_all(&self, batch: &[LfsFile], client: &Client, work: &Dir) -> Result<()> {
        let Some(first) = batch.first() else { return Ok(()) };
        let objects =
            client.with_retries(|| self.request_links(batch, client)).map_err(|error| failure(&first.path, error))?;
        for file in batch {
            let object = objects.iter().find(|object| object.oid == file.pointer.oid);
            client
                .with_retries(|| self.download(file, object, client, work))
                .map_err(|error| failure(&file.path, error))?;
        }
        Ok(())
    }

    fn request_links(&self, batch: &[LfsFile], client: &Client) -> Result<Vec<BatchObject>, Failure> {
        let objects: HashSet<&Pointer> = batch.iter().map(|file| &file.pointer).collect();
        let body = json!({"operation": "download", "transfers": ["basic"], "objects": objects}).to_string();
        let url = self.url.with_path(&format!("{}/objects/batch", self.url.path.trim_end_matches('/')));
        let (what, headers) =
            (url.to_string(), ["accept", "content-type"].map(|name| (name.into(), MEDIA_TYPE.into())));
        let answer = client.follow(&what, &url, &headers.into(), self.credentials.clone(), Some(&body))?;
        if answer.response.status() != StatusCode::OK {
            return Err(answer.status_error(what));
        }
        let text = text_of(answer.response, MAX_REPLY_BYTES).doing(format_args!("fetch {what}"))?;
        let reply = serde_json::from_str::<BatchResponse>(&text);
        Ok(reply.map_err(|_| PodError::fetch(what, "the answer is not that of an LFS server"))?.objects)
    }

    fn download(
        &self,
        file: &LfsFile,
        object: Option<&BatchObject>,
        client: &Client,
        work: &Dir,
    ) -> Result<(), Failure> {
        let Pointer { oid, size } = &file.pointer;
        let Some(link) = object.and_then(|object| object.actions.as_ref()?.get("download")) else {
            let message = object.and_then(|object| object.error.as_ref()).map_or("", |error| &error.message);
            let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
            return Err(PodError::fetch(
                &self.url,
                format!("the server does not offer the object {oid} ({message:?})"),
            )
            .into());
        };
        let (url, mut credentials) = link.open()?;
        if object.is_some_and(|object| object.authenticated != Some(true)) {
            credentials.extend(self.credentials.iter().cloned());
        }
        let what = url.to_string();
        let answer = client.follow(&what, &url, &Vec::new(), credentials, None)?;
        if answer.response.status() != StatusCode::OK {
            return Err(answer.status_error(what));
        }
        let store = || {
            let mut options = File::options();
            let mut cached = options
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .mode(file.mode)
                .open(work.entry(&file.cached))?;
            let count = io::copy(&mut plain_body(answer.response)?.take(size.saturating_add(1)), &mut cached)?;
            let mut hash = Sha256::new();
            cached.rewind().and_then(|()| io::copy(&mut cached, &mut hash))?;
            let is_right = count == *size && hex::encode(hash.finalize()) == *oid;
            if is_right { Ok(()) } else { Err(io::Error::other("it does not have its pointer's SHA-256 and size")) }
        };
        store().doing(format_args!("download {what}"))?;
        Ok(())
    }
}

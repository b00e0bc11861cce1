//! A folder of a bucket, or one object. Only objects that have changed are downloaded. It blocks.

use std::{collections::HashSet, fs, io::Read, path::Path};

use http::{Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use ureq::Body;

use super::{
    Job,
    builder::Tally,
    shelf::Version,
    sigv4::{Request, escape},
    web::Client,
};
use crate::model::{
    error::{Error, IoContext, Result},
    id::digest,
    source::S3,
};

const MAX_PAGE_BYTES: u64 = 16 << 20;
/// In the state directory: a revision, and then the stamp of each object in it.
const STAMPS: &str = "objects1";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Object>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    e_tag: String,
    size: u64,
}

impl Object {
    fn stamp(&self) -> String {
        digest(&[&self.key, &self.e_tag, &self.size.to_string()])
    }
}

struct Bucket<'a> {
    source: &'a S3,
    client: Client<'a>,
    job: &'a Job,
}

pub fn fetch(source: &S3, job: &Job) -> Result<Version> {
    let bucket = Bucket { source, client: Client::new(&source.endpoint, 0, job)?, job };
    let (objects, prefix) = bucket.find()?;
    let stamps: Vec<String> = objects.iter().map(Object::stamp).collect();
    let revision = digest(&stamps.iter().map(String::as_str).collect::<Vec<_>>());
    if let Some(current) = job.current_at(&revision) {
        return Ok(current);
    }
    let noted = fs::read_to_string(job.shelf.state.entry(STAMPS)).unwrap_or_default();
    let current = job.current.as_ref().filter(|current| noted.lines().next() == Some(&current.version.revision));
    let (known, mut builder) = (noted.lines().collect::<HashSet<_>>(), job.builder());
    for (object, stamp) in objects.iter().zip(&stamps) {
        let path = Path::new(object.key.strip_prefix(prefix.as_str()).unwrap_or(&object.key));
        let action = format!("store the object {:?}", object.key);
        if object.key.ends_with('/') {
            builder.directory(path).doing(action)?;
        } else if let Some(current) = current.filter(|_| known.contains(stamp.as_str())) {
            builder.hard_link(path, Some(&current.tree), path).doing(action)?;
        } else if builder.file(path, bucket.download(object)?, false, None).doing(action)? != object.size {
            return Err(Error::fetch(bucket.name_of(&object.key), "it is not the size that was listed"));
        }
    }
    fs::write(job.shelf.state.entry(STAMPS), format!("{revision}\n{}", stamps.join("\n"))).doing("note the objects")?;
    Ok(Version::at(revision))
}

impl Bucket<'_> {
    /// The objects, and the part of their keys that is not part of their paths.
    fn find(&self) -> Result<(Vec<Object>, String)> {
        let path = &self.source.path;
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        let objects = self.list(&folder)?;
        if !objects.is_empty() {
            return Ok((objects, folder));
        }
        // An empty listing is far more often a wrong path than a wish to publish nothing.
        let missing = || Error::fetch(self.name_of(path), "there is no object there; check the path");
        let object =
            self.page(path, None)?.contents.into_iter().find(|object| object.key == *path).ok_or_else(missing)?;
        Ok((vec![object], path.rsplit_once('/').map(|(folder, _)| format!("{folder}/")).unwrap_or_default()))
    }

    fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let (mut objects, mut token, mut tally) = (Vec::new(), None, Tally::new(self.job.limits));
        loop {
            let page = self.page(prefix, token.as_deref())?;
            for object in page.contents {
                let counted = tally.add_entry(Path::new(&object.key)).and_then(|()| tally.add_bytes(object.size));
                counted.doing(format_args!("accept {}", self.name_of(prefix)))?;
                objects.push(object);
            }
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            match (page.is_truncated, &token) {
                (false, _) => return Ok(objects),
                (true, None) => return Err(Error::fetch(self.name_of(prefix), "its listing is cut short")),
                (true, Some(_)) => {}
            }
        }
    }

    fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        let resume = token.map(|token| format!("continuation-token={}&", escape(token))).unwrap_or_default();
        let response = self.get("", &format!("{resume}list-type=2&prefix={}", escape(prefix)), None)?;
        let text = response.into_body().into_with_config().limit(MAX_PAGE_BYTES).read_to_string();
        let text = text.map_err(|error| Error::fetch(self.name_of(prefix), error))?;
        quick_xml::de::from_str(&text)
            .map_err(|_| Error::fetch(self.name_of(prefix), "the answer is not a listing; check endpointUrl"))
    }

    /// Fails if the object has changed since it was listed.
    fn download(&self, object: &Object) -> Result<impl Read> {
        Ok(self.get(&object.key, "", Some(("if-match".into(), object.e_tag.clone())))?.into_body().into_reader())
    }

    fn get(&self, key: &str, query: &str, condition: Option<(String, String)>) -> Result<Response<Body>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Refusal {
            code: String,
        }
        let S3 { endpoint, bucket, region, keys, .. } = self.source;
        let (host, time) = (endpoint.url.authority(), Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string());
        let escaped = key.split('/').map(escape).collect::<Vec<_>>().join("/");
        let path = format!("{}/{bucket}/{escaped}", endpoint.url.path.trim_end_matches('/'));
        let request = Request { host: &host, path: &path, query, region, time: &time };
        let signed = keys.iter().flat_map(|(access, secret)| request.headers(access, secret));
        let url = format!("{}://{host}{path}{}{query}", endpoint.url.scheme, if query.is_empty() { "" } else { "?" });
        let response = self.client.get(&self.name_of(key), &url, signed.chain(condition))?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }
        let text = response.into_body().read_to_string().unwrap_or_default();
        let code = quick_xml::de::from_str::<Refusal>(&text)
            .map(|refusal| format!(" ({:?})", refusal.code))
            .unwrap_or_default();
        Err(Error::fetch(self.name_of(key), format!("the server answered {status}{code}")))
    }

    fn name_of(&self, key: &str) -> String {
        format!("s3://{}/{}", self.source.bucket, key.escape_debug())
    }
}

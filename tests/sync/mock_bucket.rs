//! A bucket whose keys, listings and faults a test chooses. It takes any key, which SeaweedFS does not.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, Request};

pub type Objects = BTreeMap<String, Vec<u8>>;

/// How a store differs from Amazon's.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    /// It has only the first version of the listing, and escapes no key.
    pub is_old: bool,
    /// The element that it lists for every object in place of an ETag.
    pub e_tag: Option<&'static str>,
}

pub struct Bucket {
    pub source: Value,
    mock: Mock,
    objects: Arc<Mutex<Objects>>,
}

const PAGE: usize = 50;

impl Bucket {
    pub fn of(objects: &[(&str, &[u8])]) -> Self {
        Self::start(objects, Dialect::default(), |_, _, _| None)
    }

    /// `intercept` sees each download's key first, and can change the objects or give another reply.
    pub fn start(
        objects: &[(&str, &[u8])],
        dialect: Dialect,
        mut intercept: impl FnMut(&str, &Request, &mut Objects) -> Option<Reply> + Send + 'static,
    ) -> Self {
        let objects: Objects = objects.iter().map(|(key, bytes)| ((*key).into(), bytes.to_vec())).collect();
        let objects = Arc::new(Mutex::new(objects));
        let shared = objects.clone();
        let mock = Mock::start(move |request| {
            let mut objects = shared.lock().unwrap();
            let Some(key) = key_of(request) else { return listing(request, &objects, dialect) };
            let usual = match objects.get(&key) {
                None => Reply::status(404),
                Some(bytes) if request.headers.get("if-match") != dialect.e_tag.is_none().then_some(&e_tag(bytes)) => {
                    Reply::status(412)
                }
                Some(bytes) => Reply::ok(bytes.clone()),
            };
            intercept(&key, request, &mut objects).unwrap_or(usual)
        });
        let source = json!({"s3": {"endpointUrl": mock.url, "bucketName": "bucket", "region": "Any_Region"}});
        Self { source, mock, objects }
    }

    pub fn at(&self, path: &str) -> Value {
        let mut source = self.source.clone();
        source["s3"]["path"] = path.into();
        source
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap()
    }

    /// The keys that were requested since this was last asked.
    pub fn downloads(&self) -> Vec<String> {
        self.mock.requests().iter().filter_map(key_of).collect()
    }
}

fn key_of(request: &Request) -> Option<String> {
    let path = request.path.split('?').next()?.strip_prefix("/bucket/").filter(|key| !key.is_empty())?;
    Some(percent_decode_str(path).decode_utf8().unwrap().into())
}

fn e_tag(bytes: &[u8]) -> String {
    format!("\"x{}\"", hex::encode(bytes))
}

fn listing(request: &Request, objects: &Objects, Dialect { is_old, e_tag: fixed }: Dialect) -> Reply {
    let prefix = request.parameter("prefix").unwrap_or_default();
    let after = request.parameter(if is_old { "marker" } else { "continuation-token" }).unwrap_or_default();
    let mut left = objects.iter().filter(|(key, _)| key.starts_with(&prefix) && **key > after);
    let page: Vec<_> = left.by_ref().take(PAGE).collect();
    let is_escaped = !is_old && request.parameter("encoding-type").is_some();
    let entry = |(key, bytes): &(&String, &Vec<u8>)| {
        let key = if is_escaped {
            url::form_urlencoded::byte_serialize(key.as_bytes()).collect()
        } else {
            key.replace('&', "&amp;")
        };
        let tag = fixed.map_or_else(|| format!("<ETag>{}</ETag>", e_tag(bytes)), String::from);
        let time = format!("2026-01-01T00:00:{:02}.000Z", bytes.first().unwrap_or(&0) % 60);
        format!(
            "<Contents><Key>{key}</Key>{tag}<LastModified>{time}</LastModified><Size>{}</Size></Contents>",
            bytes.len()
        )
    };
    let (entries, is_truncated) = (page.iter().map(entry).collect::<String>(), left.next().is_some());
    let token = page.last().filter(|_| is_truncated && !is_old).map(|(key, _)| key);
    let token = token.map(|key| format!("<NextContinuationToken>{key}</NextContinuationToken>")).unwrap_or_default();
    let encoding = if is_escaped { "<EncodingType>url</EncodingType>" } else { "" };
    // Google's namespace. Others have Amazon's, or none.
    Reply::ok(format!(
        "<?xml version='1.0' encoding='UTF-8'?><ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>\
         <IsTruncated>{is_truncated}</IsTruncated>{token}{encoding}{entries}</ListBucketResult>"
    ))
}

//! Lists and gets the objects of one bucket.

use std::{error::Error, io, time::Instant};

use aws_sdk_s3::{
    Client,
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
    types::{self, EncodingType},
};
use percent_encoding::percent_decode_str;

use crate::{
    host::error::{HostError, IoContext},
    model::source::s3::S3,
    pods::{
        error::{PodError, Result},
        sync::retry::{Failure, with_retries},
    },
    web::{
        compression::Compression,
        s3::{Fetches, Rejection, client},
        transport::{Body, Transport},
    },
};

pub struct Page {
    pub objects: Vec<Object>,
    pub next: Option<Cursor>,
}

/// Where a listing goes on.
#[derive(Clone, PartialEq)]
pub enum Cursor {
    Token(String),
    /// The last key, for a store that has only the first version of the call.
    Marker(String),
}

pub struct Object {
    pub key: String,
    /// Absent if the store gives none, or the same for every object.
    e_tag: Option<String>,
    modified: String,
    pub size: u64,
}

impl Object {
    /// Text that changes with the contents.
    pub fn version(&self) -> &str {
        self.e_tag.as_ref().unwrap_or(&self.modified)
    }
}

pub struct Bucket<'a> {
    source: &'a S3,
    transport: Transport,
    listings: Client,
    objects: Client,
}

impl<'a> Bucket<'a> {
    pub fn new(source: &'a S3, deadline: Instant) -> Result<Self> {
        let transport = Transport::new(source.ca_certificate.as_deref(), deadline)?;
        let [listings, objects] =
            [Fetches::Listings, Fetches::Objects].map(|fetches| client(source, &transport, fetches));
        Ok(Self { source, transport, listings, objects })
    }

    /// Returns one page of the objects whose keys start with `prefix`.
    pub fn page(&self, prefix: &str, cursor: Option<&Cursor>) -> Result<Page> {
        let (contents, encoding, is_truncated, token) =
            with_retries(self.transport.deadline, || self.list(prefix, cursor))?;
        let is_escaped = encoding == Some(EncodingType::Url);
        let objects: Option<Vec<Object>> =
            contents.into_iter().flatten().map(|found| object_of(found, is_escaped)).collect();
        let unreadable = |problem| PodError::fetch(self.name_of(prefix), problem);
        let objects =
            objects.ok_or_else(|| unreadable("its listing has an object without a size or a key in UTF-8"))?;
        let token = token.filter(|token| !token.is_empty()).map(Cursor::Token);
        if !is_truncated.unwrap_or(token.is_some()) {
            return Ok(Page { objects, next: None });
        }
        match token.or_else(|| objects.last().map(|last| Cursor::Marker(last.key.clone()))) {
            Some(next) if Some(&next) != cursor => Ok(Page { objects, next: Some(next) }),
            _ => Err(unreadable("its listing is cut short")),
        }
    }

    /// Asks for keys to be escaped, since XML cannot hold every character.
    fn list(&self, prefix: &str, cursor: Option<&Cursor>) -> Result<RawPage, Failure> {
        let (bucket, escaped) = (&self.source.bucket, EncodingType::Url);
        let token = match cursor {
            None => None,
            Some(Cursor::Token(token)) => Some(token.clone()),
            Some(Cursor::Marker(key)) => {
                let call =
                    self.listings.list_objects().bucket(bucket).prefix(prefix).encoding_type(escaped).marker(key);
                let page = self.transport.block_on(call.send()).map_err(|error| self.failure(prefix, &error))?;
                return Ok((page.contents, page.encoding_type, page.is_truncated, None));
            }
        };
        let call = self.listings.list_objects_v2().bucket(bucket).prefix(prefix).encoding_type(escaped);
        let page = self.transport.block_on(call.set_continuation_token(token).send());
        let page = page.map_err(|error| self.failure(prefix, &error))?;
        Ok((page.contents, page.encoding_type, page.is_truncated, page.next_continuation_token))
    }

    /// Downloads an object into `store`, which is called again if the download breaks off. Fails if the object has
    /// changed since it was listed.
    pub fn download(&self, object: &Object, store: impl Fn(Body, Option<Compression>) -> io::Result<()>) -> Result<()> {
        with_retries(self.transport.deadline, || {
            let call = self.objects.get_object().bucket(&self.source.bucket).key(&object.key);
            let answer = self.transport.block_on(call.set_if_match(object.e_tag.clone()).send());
            let answer = answer.map_err(|error| self.failure(&object.key, &error))?;
            let compression = Compression::named(answer.content_encoding.as_slice());
            let stored = store(self.transport.reader(answer.body.into_inner()), compression);
            Ok(stored.doing(format_args!("download {}", self.name_of(&object.key)))?)
        })
    }

    fn failure(
        &self,
        key: &str,
        error: &SdkError<impl ProvideErrorMetadata + Error + 'static, HttpResponse>,
    ) -> Failure {
        let Rejection { status, problem, region, retry_after, .. } = match Rejection::of(error) {
            Ok(rejection) => rejection,
            Err(cause) => return HostError::Io { action: format!("fetch {}", self.name_of(key)), cause }.into(),
        };
        if (200..300).contains(&status) {
            return PodError::fetch(self.name_of(key), "the answer is not a listing; check endpointUrl").into();
        }
        let hint = match region.filter(|region| *region != self.source.region) {
            Some(region) => format!("; the bucket is in the region {region:?}, so check region and endpointUrl"),
            None if problem.contains("DomainForbidden") => "; set virtualHost: true".into(),
            None => String::new(),
        };
        Failure::of_status(PodError::fetch(self.name_of(key), problem + &hint), status, retry_after.as_deref())
    }

    /// Names a key in errors.
    pub fn name_of(&self, key: &str) -> String {
        format!("s3://{}/{}", self.source.bucket, key.escape_debug())
    }
}

/// The objects, the encoding of their keys, whether more follow, and the token for those.
type RawPage = (Option<Vec<types::Object>>, Option<EncodingType>, Option<bool>, Option<String>);

fn object_of(found: types::Object, is_escaped: bool) -> Option<Object> {
    let mut key = found.key?;
    if is_escaped {
        key = percent_decode_str(&key.replace('+', " ")).decode_utf8().ok()?.into();
    }
    // Stores that serve a filesystem give such tags to the files that were not uploaded through them.
    let is_constant = |tag: &str| ["", "-1"].contains(&tag.trim_matches('"').trim_start_matches('0'));
    Some(Object {
        key,
        e_tag: found.e_tag.filter(|tag| !is_constant(tag)),
        modified: found.last_modified.map(|time| time.as_nanos().to_string()).unwrap_or_default(),
        size: found.size?.try_into().ok()?,
    })
}

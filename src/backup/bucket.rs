//! The objects beneath one prefix of a bucket. A request is repeated while its failure may pass.

use std::{
    error::Error,
    io,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use aws_sdk_s3::{
    Client,
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::{
    error::{BackupError, Result},
    restic::id::Id,
};
use crate::{
    model::source::s3::S3,
    web::{
        retry::{Failure, with_retries},
        s3::{Fetches, PayloadDigest, Rejection, client},
        transport::{MAX_SILENCE, Transport},
    },
    work::{crash, stop::Stop},
};

const STOP_POLL: Duration = Duration::from_millis(200);
const MAX_OBJECT_BYTES: usize = 256 << 20;

/// For how long a caller wants its requests to go on.
#[derive(Clone)]
pub struct Patience {
    stop: Stop,
    deadline: Option<Instant>,
}

impl Patience {
    pub fn until(stop: Stop) -> Self {
        Self { stop, deadline: None }
    }

    /// For a command, whose work may be long. Each request is still given up by itself.
    pub fn endless() -> Self {
        Self::until(Stop::when(|| false))
    }

    pub fn at_most(time: Duration) -> Self {
        Self { stop: Stop::when(|| false), deadline: Some(Instant::now() + time) }
    }

    fn is_over_in(&self, delay: Duration) -> bool {
        self.deadline.is_some_and(|deadline| deadline.saturating_duration_since(Instant::now()) <= delay)
    }
}

#[derive(Clone)]
pub struct Bucket {
    connection: Arc<Connection>,
    /// Empty, or ends with a slash.
    prefix: String,
    patience: Patience,
}

struct Connection {
    target: String,
    bucket: String,
    region: String,
    transport: Transport,
    listings: Client,
    objects: Client,
}

pub(super) struct Object {
    /// The rest of the key, after the folder that was listed.
    pub name: String,
    pub size: u64,
    /// By the server's clock, in Unix seconds.
    pub modified: i64,
}

type Attempt<T> = Result<T, Failure<BackupError>>;

impl Bucket {
    pub(super) fn new(target: &str, place: &S3, transport: Transport, patience: Patience) -> Self {
        let [listings, objects] = [Fetches::Listings, Fetches::Objects].map(|kind| client(place, &transport, kind));
        let (bucket, region) = (place.bucket.clone(), place.region.clone());
        let connection = Connection { target: target.into(), bucket, region, transport, listings, objects };
        let prefix = if place.path.is_empty() { String::new() } else { format!("{}/", place.path) };
        Self { connection: Arc::new(connection), prefix, patience }
    }

    pub fn target(&self) -> &str {
        &self.connection.target
    }

    pub(super) fn within(&self, folder: &str) -> Self {
        Self { prefix: format!("{}{folder}/", self.prefix), ..self.clone() }
    }

    pub(super) fn with_patience(&self, patience: Patience) -> Self {
        Self { patience, ..self.clone() }
    }

    pub(super) fn check_wanted(&self) -> Result<()> {
        if self.patience.stop.is_due() { Err(BackupError::Stopped) } else { Ok(()) }
    }

    /// Every object beneath `folder`, at any depth.
    pub(super) fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.within(folder).list_all(None).map(|(objects, _)| objects)
    }

    /// The names of the folders that lie directly in the prefix.
    pub(super) fn folders(&self) -> Result<Vec<String>> {
        self.list_all(Some("/")).map(|(_, folders)| folders)
    }

    /// Fails unless the listing is whole, since a prune takes what it lacks for unused.
    fn list_all(&self, delimiter: Option<&str>) -> Result<(Vec<Object>, Vec<String>)> {
        let (mut objects, mut folders, mut token) = (Vec::new(), Vec::new(), None);
        let name_in = |key: Option<String>| Some(key?.strip_prefix(&self.prefix)?.trim_end_matches('/').to_owned());
        loop {
            let page = self.repeat(async || {
                let call = self.connection.listings.list_objects_v2().bucket(&self.connection.bucket);
                let call = call.prefix(&self.prefix).set_delimiter(delimiter.map(String::from));
                call.set_continuation_token(token.clone()).send().await.map_err(|error| self.failure("list", &error))
            })?;
            if page.name.is_none() && page.is_truncated.is_none() {
                return Err(self.unusable("the answer is not a bucket's listing; check its repository"));
            }
            for object in page.contents.into_iter().flatten() {
                let (size, modified) = (object.size.unwrap_or(0).unsigned_abs(), object.last_modified);
                let modified = modified.map_or(0, |time| time.secs());
                objects.extend(name_in(object.key).map(|name| Object { name, size, modified }));
            }
            folders.extend(page.common_prefixes.into_iter().flatten().filter_map(|folder| name_in(folder.prefix)));
            let next = page.next_continuation_token.filter(|next| !next.is_empty());
            if !page.is_truncated.unwrap_or(next.is_some()) {
                return Ok((objects, folders));
            }
            if next.is_none() || next == token {
                return Err(self.unusable("its listings are cut short; use a store that has ListObjectsV2"));
            }
            token = next;
        }
    }

    /// `None` if there is no such object.
    pub(super) fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.fetch(name, None)
    }

    /// `None` if there is no such object, or it ends before the range does.
    pub(super) fn get_range(&self, name: &str, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let bytes = self.fetch(name, Some(&format!("bytes={}-{}", range.start, range.end.saturating_sub(1))))?;
        match bytes.as_ref().map(|bytes| (bytes.len() as u64).cmp(&(range.end - range.start))) {
            Some(std::cmp::Ordering::Greater) => Err(self.unusable("it does not serve parts of objects")),
            Some(std::cmp::Ordering::Equal) => Ok(bytes),
            _ => Ok(None),
        }
    }

    fn fetch(&self, name: &str, range: Option<&str>) -> Result<Option<Vec<u8>>> {
        let broken = || Failure::Passing(self.unavailable(format!("the download of {name} broke off")), None);
        self.repeat(async || {
            let call = self.connection.objects.get_object().bucket(&self.connection.bucket).key(self.key(name));
            let mut body = match call.set_range(range.map(String::from)).send().await {
                Err(error) if is_missing(&error) => return Ok(None),
                answer => answer.map_err(|error| self.failure("read", &error))?.body,
            };
            let mut bytes = Vec::with_capacity(usize::try_from(body.size_hint().0).unwrap_or(0).min(MAX_OBJECT_BYTES));
            while let Some(piece) = timeout(MAX_SILENCE, body.next()).await.map_err(|_| broken())? {
                bytes.extend_from_slice(&piece.map_err(|_| broken())?);
                if bytes.len() > MAX_OBJECT_BYTES {
                    return Err(Failure::Final(BackupError::damaged(self.key(name), "it is larger than 256 MiB")));
                }
            }
            Ok(Some(bytes))
        })
    }

    pub(super) fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.put_with_digest(name, Id::of(&bytes), bytes)
    }

    /// The digest is signed, so the store refuses bytes that were changed on the way.
    pub(super) fn put_with_digest(&self, name: &str, digest: Id, bytes: Vec<u8>) -> Result<()> {
        let bytes = Bytes::from(bytes);
        self.repeat(async || {
            let call = self.connection.listings.put_object().bucket(&self.connection.bucket).key(self.key(name));
            let call = call.body(bytes.clone().into()).customize().interceptor(PayloadDigest(digest.to_string()));
            call.send().await.map_err(|error| self.failure("write to", &error))
        })?;
        crash::point("writing an object");
        Ok(())
    }

    /// Succeeds if there is no such object.
    pub(super) fn delete(&self, name: &str) -> Result<()> {
        self.repeat(async || {
            let call = self.connection.listings.delete_object().bucket(&self.connection.bucket).key(self.key(name));
            match call.send().await {
                Err(error) if !is_missing(&error) => Err(self.failure("delete from", &error)),
                _ => Ok(()),
            }
        })?;
        crash::point("deleting an object");
        Ok(())
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn repeat<T>(&self, attempt: impl AsyncFn() -> Attempt<T>) -> Result<T> {
        let pause = |delay| !self.patience.is_over_in(delay) && self.while_wanted(async { sleep(delay).await }).is_ok();
        let outcome = with_retries(pause, || self.while_wanted(attempt()).map_err(Failure::Final)?);
        outcome.or_else(|error| self.check_wanted().and(Err(error)))
    }

    fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let patience = self.patience.clone();
        let over = self.patience.stop.clone().or_when(move || patience.is_over_in(Duration::ZERO));
        self.connection.transport.block_on(async {
            tokio::select! {
                biased;
                () = over.due(STOP_POLL) => Err(self.unavailable("it did not answer in time".into())),
                outcome = Box::pin(work) => Ok(outcome),
            }
        })
    }

    fn failure(
        &self,
        verb: &str,
        error: &SdkError<impl ProvideErrorMetadata + Error + 'static, HttpResponse>,
    ) -> Failure<BackupError> {
        let Connection { bucket, region, .. } = &*self.connection;
        let rejection = match Rejection::of(error) {
            Ok(rejection) => rejection,
            Err(cause) => {
                let error = self.unavailable(format!("cannot {verb} bucket {bucket}: {cause}"));
                let may_pass = cause.kind() == io::ErrorKind::ConnectionAborted;
                return if may_pass { Failure::Passing(error, None) } else { Failure::Final(error) };
            }
        };
        let problem = format!("cannot {verb} bucket {bucket}: {}", rejection.problem);
        let error = match fix_for(&rejection, region) {
            Some(fix) => self.unusable(&format!("{problem}; {fix}")),
            None => self.unavailable(problem),
        };
        match rejection.code.as_str() {
            "RequestTimeout" | "IncompleteBody" => Failure::Passing(error, None),
            _ => Failure::of_status(error, rejection.status, rejection.retry_after.as_deref()),
        }
    }

    pub(super) fn unusable(&self, problem: &str) -> BackupError {
        BackupError::Unusable { target: self.target().into(), problem: problem.into() }
    }

    fn unavailable(&self, problem: String) -> BackupError {
        BackupError::Unavailable { target: self.target().into(), problem }
    }
}

/// Whether the store says that the object, or that range of it, does not exist. A bare 404 may be a proxy's.
fn is_missing(error: &SdkError<impl ProvideErrorMetadata, HttpResponse>) -> bool {
    error.code() == Some("NoSuchKey") || error.raw_response().is_some_and(|answer| answer.status().as_u16() == 416)
}

/// What to do about an answer that waiting will not change.
fn fix_for(Rejection { status, code, region, .. }: &Rejection, own_region: &str) -> Option<String> {
    let fix = match (status, code.as_str()) {
        _ if let Some(region) = region.as_ref().filter(|region| *region != own_region) => {
            return Some(format!("set its region to {region:?}"));
        }
        (507, _) => "make room in the bucket",
        (_, code) if code.contains("Quota") || code.contains("Full") => "make room in the bucket",
        (_, "NoSuchBucket") => "create the bucket, or correct the repository",
        (_, "RequestTimeTooSkewed") => "set this machine's clock",
        (401 | 403, _) => "check the accessKey and secretKey in its Secret, and their rights",
        (408 | 429 | 500.., _) | (_, "RequestTimeout" | "IncompleteBody") => return None,
        _ => "check its repository and region",
    };
    Some(fix.into())
}

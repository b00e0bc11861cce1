//! Replaces a commit's LFS pointers with their files, through the batch API of Git LFS.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsStr,
    fmt::Display,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Checkout, LFS, pointer::Pointer, reuse};
use crate::{
    host::{
        dir::shared_path_of,
        error::{HostError, IoContext},
    },
    model::{
        address::Url,
        source::{Git, SshServer, remote::Remote},
    },
    pods::{
        error::{PodError, Result},
        sync::{
            Job,
            builder::{Tally, directory_at},
            compression::{plain_body, text_of},
            ssh::{self, Session},
            web::{Client, Credentials},
        },
    },
    work::tasks::blocking,
};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const BATCH_FILES: usize = 100;
/// A batch's links expire, so its last download must start soon after they were given out.
const BATCH_BYTES: u64 = 256 << 20;
const MAX_REPLY_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_CHARS: usize = 200;

/// A file of the tree that is still a pointer.
#[derive(Clone)]
struct Wanted {
    path: PathBuf,
    pointer: Pointer,
    mode: u32,
    /// Where its contents are kept, in the work directory.
    kept: String,
}

struct Endpoint {
    url: Url,
    credentials: Vec<Credentials>,
}

#[derive(Deserialize)]
struct Reply {
    objects: Vec<Offer>,
}

#[derive(Deserialize)]
struct Offer {
    oid: String,
    /// The link needs no credentials but its own.
    authenticated: Option<bool>,
    actions: Option<HashMap<String, Link>>,
    error: Option<Refusal>,
}

#[derive(Default, Deserialize)]
struct Link {
    href: Option<String>,
    header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Refusal {
    message: String,
}

/// Says whether the commit has any LFS file.
pub async fn fill_in(checkout: &Checkout, source: &Git, tally: &mut Tally, job: &Arc<Job>) -> Result<bool> {
    let (paths, shared) = (tracked(checkout, job).await?, job.clone());
    let (wanted, missing) = blocking(move || find_pointers(paths, &shared)).await?;
    for file in &wanted {
        tally.add_bytes(file.pointer.size).map_err(|error| failure(&file.path, error))?;
    }
    let mut left = missing.as_slice();
    while let Some(first) = left.first() {
        let mut bytes = 0_u64;
        let fits = |file: &&Wanted| {
            let before = bytes;
            bytes = bytes.saturating_add(file.pointer.size);
            before < BATCH_BYTES
        };
        let batch: Vec<Wanted> = left.iter().take(BATCH_FILES).take_while(fits).cloned().collect();
        left = &left[batch.len()..];
        // For each batch, since what an SSH server hands out expires too.
        let endpoint = endpoint(checkout, source, job).await.map_err(|error| failure(&first.path, error))?;
        let (ca_certificate, job) = (source.ca_certificate.clone(), job.clone());
        blocking(move || endpoint.download_all(&batch, &Client::new(ca_certificate.as_deref(), &job)?, &job)).await?;
    }
    let job = job.clone();
    blocking(move || {
        for Wanted { path, kept, .. } in &wanted {
            let replace =
                |place: &Path| fs::remove_file(place).and_then(|()| fs::hard_link(job.work.entry(kept), place));
            in_tree(&job, path, replace).map_err(|error| failure(path, error))?;
        }
        Ok(!wanted.is_empty())
    })
    .await
}

/// The paths that the commit's attributes give to LFS. Elsewhere a pointer is just a file, as in a clone.
async fn tracked(Checkout { repository, commit, path }: &Checkout, job: &Job) -> Result<Vec<PathBuf>> {
    // git takes attributes from the index only for what its work tree lacks, and not at all without a work tree.
    let empty = format!("{}/empty", shared_path_of(job.work.file()));
    tokio::fs::create_dir_all(&empty).await.doing("set git up")?;
    let git = || repository.git().env("GIT_INDEX_FILE", format!("{empty}.index")).args(["-C", &empty, "--work-tree=."]);
    git().args(["read-tree", commit]).run().await?;
    let names = repository.records(git().args(["ls-files", "-z", "--", ":(attr:filter=lfs)"]), b"").await?;
    Ok(names.iter().map(|name| path.join(OsStr::from_bytes(name))).collect())
}

/// Returns all pointers, and one for each file that has yet to be downloaded. It blocks.
fn find_pointers(paths: Vec<PathBuf>, job: &Job) -> Result<(Vec<Wanted>, Vec<Wanted>)> {
    let (mut wanted, mut missing, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in paths {
        let mut read = |place: &Path| {
            let found = place.symlink_metadata()?;
            if !found.is_file() || found.len() >= Pointer::MAX_BYTES {
                return Ok(());
            }
            let Some(pointer) = Pointer::parse(&fs::read(place)?)? else { return Ok(()) };
            // Links to one file share its mode.
            let mode = if found.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
            let kept = reuse(job, LFS, &format!("{}-{}-{mode:o}", pointer.oid, pointer.size))?;
            let file = Wanted { path: path.clone(), pointer, mode, kept };
            if seen.insert(file.kept.clone()) && !job.work.contains(&file.kept)? {
                missing.push(file.clone());
            }
            wanted.push(file);
            Ok(())
        };
        in_tree(job, &path, &mut read).map_err(|error| failure(&path, error))?;
    }
    Ok((wanted, missing))
}

/// Calls `act` with a path to that entry of the new tree, which runs through no symlink.
fn in_tree(job: &Job, path: &Path, act: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
    let parent = directory_at(&job.tree, parent)?;
    act(&parent.entry(name))
}

/// The server that `.lfsconfig` names, or else the repository's own.
async fn endpoint(Checkout { repository, commit, .. }: &Checkout, source: &Git, job: &Arc<Job>) -> Result<Endpoint> {
    let settings = repository.settings_in(commit, ".lfsconfig").await?;
    let named = settings.get("lfs.url").or_else(|| settings.get("remote.origin.lfsurl"));
    let remote = match named {
        Some(url) => source.remote.locate("lfs.url in .lfsconfig", &repository.remote, url)?,
        None => repository.remote.clone(),
    };
    let beside = |url: &Url| {
        let path = url.path.trim_end_matches('/');
        url.with_path(&format!("{}.git/info/lfs", path.strip_suffix(".git").unwrap_or(path)))
    };
    let (url, mut credentials) = match &remote {
        Remote::Web(url, login) => {
            let is_given = named.is_some_and(|named| named.starts_with("http"));
            let credentials = login.iter().map(|login| Credentials::basic(url, login)).collect();
            (if is_given { url.clone() } else { beside(url) }, credentials)
        }
        Remote::Ssh(server, path) => {
            let mut link = authenticate(server, path, job).await?;
            if link.href.is_none() {
                link.href = Some(beside(&source.remote.web_twin("its server", &server.host, path)?).to_string());
            }
            link.open()?
        }
    };
    if let Remote::Web(own, Some(login)) = &source.remote {
        credentials.push(Credentials::basic(own, login));
    }
    Ok(Endpoint { url, credentials })
}

/// Asks an SSH server where its LFS server is, and for a token. A server without that command gives neither.
async fn authenticate(server: &SshServer, path: &str, job: &Arc<Job>) -> Result<Link> {
    let (server, prepared) = (server.clone(), job.clone());
    let session = blocking(move || Session::prepare(&server, &prepared)).await?;
    // Hosting services have no shell, and not all of them take quotes.
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "._/-~".contains(c));
    let path = if is_plain { path.into() } else { format!("'{}'", path.replace('\'', r"'\''")) };
    match session.run(&format!("git-lfs-authenticate {path} download"), job).query().await {
        Ok(text) => serde_json::from_str(&text)
            .map_err(|_| HostError::unreadable("the answer of git-lfs-authenticate", "it is not the expected JSON"))
            .map_err(PodError::from),
        Err(HostError::Command { status, .. }) if status.ends_with(" 127") => Ok(Link::default()),
        Err(error) => Err(ssh::explain(error.into())),
    }
}

impl Link {
    /// Its headers can hold a token, and so are credentials for its own server.
    fn open(&self) -> Result<(Url, Vec<Credentials>)> {
        let href = self.href.as_deref().unwrap_or_default();
        let (url, login) = Url::parse("the LFS server's link", href, &["https", "http"])?;
        let headers = self.header.clone().filter(|headers| !headers.is_empty());
        let given = headers.map(|headers| Credentials { origin: url.clone(), headers: headers.into_iter().collect() });
        let credentials = given.into_iter().chain(login.map(|login| Credentials::basic(&url, &login))).collect();
        Ok((url, credentials))
    }
}

/// These methods block.
impl Endpoint {
    fn download_all(&self, batch: &[Wanted], client: &Client, job: &Job) -> Result<()> {
        let Some(first) = batch.first() else { return Ok(()) };
        let offers = self.ask(batch, client).map_err(|error| failure(&first.path, error))?;
        for file in batch {
            let offer = offers.iter().find(|offer| offer.oid == file.pointer.oid);
            self.download(file, offer, client, job).map_err(|error| failure(&file.path, error))?;
        }
        Ok(())
    }

    fn ask(&self, batch: &[Wanted], client: &Client) -> Result<Vec<Offer>> {
        let objects: HashSet<&Pointer> = batch.iter().map(|file| &file.pointer).collect();
        let body = json!({"operation": "download", "transfers": ["basic"], "objects": objects}).to_string();
        let url = self.url.with_path(&format!("{}/objects/batch", self.url.path.trim_end_matches('/')));
        let (what, headers) =
            (url.to_string(), ["accept", "content-type"].map(|name| (name.into(), MEDIA_TYPE.into())));
        let answer = client.follow(&what, &url, &headers.into(), self.credentials.clone(), Some(&body))?;
        if answer.response.status() != StatusCode::OK {
            return Err(answer.refusal(what));
        }
        let text = text_of(answer.response, MAX_REPLY_BYTES).map_err(|error| PodError::fetch(&what, error))?;
        let reply = serde_json::from_str::<Reply>(&text);
        reply.map(|reply| reply.objects).map_err(|_| PodError::fetch(what, "the answer is not that of an LFS server"))
    }

    fn download(&self, file: &Wanted, offer: Option<&Offer>, client: &Client, job: &Job) -> Result<()> {
        let Pointer { oid, size } = &file.pointer;
        let Some(link) = offer.and_then(|offer| offer.actions.as_ref()?.get("download")) else {
            let message = offer.and_then(|offer| offer.error.as_ref()).map_or("", |refusal| &refusal.message);
            let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
            return Err(PodError::fetch(
                &self.url,
                format!("the server does not offer the object {oid} ({message:?})"),
            ));
        };
        let (url, mut credentials) = link.open()?;
        if offer.is_some_and(|offer| offer.authenticated != Some(true)) {
            credentials.extend(self.credentials.iter().cloned());
        }
        let what = url.to_string();
        let answer = client.follow(&what, &url, &Vec::new(), credentials, None)?;
        if answer.response.status() != StatusCode::OK {
            return Err(answer.refusal(what));
        }
        let store = || {
            let mut options = File::options();
            let mut kept =
                options.read(true).write(true).create_new(true).mode(file.mode).open(job.work.entry(&file.kept))?;
            let count = io::copy(&mut plain_body(answer.response)?.take(size.saturating_add(1)), &mut kept)?;
            let mut hash = Sha256::new();
            kept.rewind().and_then(|()| io::copy(&mut kept, &mut hash))?;
            let is_right = count == *size && hex::encode(hash.finalize()) == *oid;
            if is_right { Ok(()) } else { Err(io::Error::other("it does not have its pointer's SHA-256 and size")) }
        };
        Ok(store().doing(format_args!("download {what}"))?)
    }
}

fn failure(path: &Path, problem: impl Display) -> PodError {
    let what = format!("the LFS file {:?}", path.to_string_lossy());
    PodError::fetch(what, format!("{problem} (git.lfs: false leaves the pointers)"))
}

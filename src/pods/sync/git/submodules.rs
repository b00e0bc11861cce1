//! The submodules of a commit, each at the commit that its parent records.

use std::{
    collections::HashMap,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    cache,
    repository::{Checkout, Repository},
};
use crate::{
    host::error::{HostError, IoContext},
    model::{
        id::digest,
        source::{git::Git, remote::Remote},
    },
    pods::{
        error::{PodError, Result},
        sync::{
            job::Job,
            web::{Client, Credentials},
        },
    },
    work::tasks::blocking_with,
};

/// How `git ls-tree` starts the line of a submodule. The commit, a tab and the path follow.
const GITLINK: &[u8] = b"160000 commit ";
const REFS_PATH: &str = "/info/refs";

pub struct Submodule {
    /// Relative to the root of the tree, not to the parent repository.
    pub path: PathBuf,
    remote: Remote,
    commit: String,
}

/// Lists a commit's submodules, except those with `update = none`, which `git clone --recurse-submodules` skips too.
pub async fn list(parent: &Checkout, source: &Git) -> Result<Vec<Submodule>> {
    let Checkout { repository, commit, .. } = parent;
    let links = repository.records(repository.git().args(["ls-tree", "-r", "-d", "-z", commit]), GITLINK).await?;
    if links.is_empty() {
        return Ok(Vec::new());
    }
    let settings = repository.settings_in(commit, ".gitmodules").await?;
    let sections: HashMap<&Path, &str> =
        settings.iter().filter_map(|(key, path)| Some((Path::new(path), key.strip_suffix(".path")?))).collect();
    let mut submodules = Vec::new();
    for link in &links {
        let mut fields = link[GITLINK.len()..].splitn(2, |byte| *byte == b'\t');
        let commit = String::from_utf8_lossy(fields.next().unwrap_or_default()).into_owned();
        let name = Path::new(OsStr::from_bytes(fields.next().unwrap_or_default()));
        let setting = |key: &str| settings.get(&format!("{}.{key}", sections.get(name)?));
        if setting("update").is_some_and(|update| update == "none") {
            continue;
        }
        let path = parent.path.join(name);
        let url = setting("url").ok_or_else(|| failure(&path, ".gitmodules has no url for it"))?;
        let remote = source.remote.locate("its url", &repository.remote, url).map_err(|error| failure(&path, error))?;
        submodules.push(Submodule { path, remote, commit });
    }
    Ok(submodules)
}

impl Submodule {
    pub async fn fetch(self, source: &Git, job: &Arc<Job>) -> Result<Checkout> {
        let repository = self.fetch_commit(source, job).await.map_err(|error| failure(&self.path, error))?;
        Ok(Checkout { repository, commit: self.commit, path: self.path })
    }

    async fn fetch_commit(&self, source: &Git, job: &Arc<Job>) -> Result<Repository> {
        let name = digest(&[&self.path.to_string_lossy(), &self.commit.len().to_string()]);
        let name =
            blocking_with(job, move |job| cache::reuse(job, cache::MODULES, &name).doing("take up its repository"))
                .await?;
        let open = |remote| Repository::open(remote, source.ca_certificate.clone(), &name, job.clone());
        let repository = open(self.remote.clone()).await?;
        repository.initialize(&self.commit).await?;
        if repository.synced().await.is_ok_and(|synced| synced == self.commit) {
            return Ok(repository);
        }
        let Err(error) = self.fetch_into(&repository).await else { return Ok(repository) };
        // Follow a redirect here, since a tenant cannot put the final URL into another project's .gitmodules.
        let (remote, own) = (self.remote.clone(), source.clone());
        let Some(moved) = blocking_with(job, move |job| redirected(&remote, &own, job)).await? else {
            return Err(error);
        };
        let repository = open(moved).await?;
        self.fetch_into(&repository).await.map(|()| repository)
    }

    async fn fetch_into(&self, repository: &Repository) -> Result<()> {
        match repository.fetch(&self.commit).await {
            Err(PodError::Host(HostError::Command { .. })) => repository.fetch_by_history(&self.commit).await,
            fetched => fetched.map(drop),
        }
    }
}

/// Returns the remote that the server redirects to, if any. Blocks.
fn redirected(remote: &Remote, source: &Git, job: &Job) -> Result<Option<Remote>> {
    let Remote::Web(url, login) = remote else { return Ok(None) };
    let base = url.path.trim_end_matches('/');
    let (refs, _) = url.join(&format!("{}{base}{REFS_PATH}?service=git-upload-pack", url.origin()))?;
    let credentials = login.iter().map(|login| Credentials::basic(url, login)).collect();
    let client = Client::new(source.ca_certificate.as_deref(), job.deadline)?;
    let end = client.follow(&url.to_string(), &refs, &Vec::new(), credentials, None)?.url;
    let moved = end.path.strip_suffix(REFS_PATH).filter(|_| end.to_string() != refs.to_string());
    let login = if end.has_origin_of(url) { login.clone() } else { source.remote.login_for(&end) };
    Ok(moved.map(|path| Remote::Web(end.with_path(path), login)))
}

fn failure(path: &Path, problem: impl std::fmt::Display) -> PodError {
    let what = format!("the submodule {:?}", path.to_string_lossy());
    PodError::fetch(what, format!("{problem} (git.submodules: false leaves submodules empty)"))
}

//! Finds a repository's LFS server, and the credentials for it.

use std::sync::Arc;

use super::batch::{Endpoint, Link};
use crate::{
    host::error::HostError,
    model::source::{git::Git, remote::Remote, ssh::SshServer, url::Url},
    pods::{
        error::Result,
        sync::{
            git::repository::Checkout,
            job::Job,
            ssh::{self, Session},
            web::Credentials,
        },
    },
    work::tasks::blocking_with,
};

/// Returns the server that `.lfsconfig` names, or else the repository's own.
pub async fn endpoint(
    Checkout { repository, commit, .. }: &Checkout,
    source: &Git,
    job: &Arc<Job>,
) -> Result<Endpoint> {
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
                link.href = Some(beside(&source.remote.web_url_for("its server", &server.host, path)?).to_string());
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
    let server = server.clone();
    let session = blocking_with(job, move |job| Session::prepare(&server, job)).await?;
    // Hosting services have no shell, and some do not understand quotes.
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "._/-~".contains(c));
    let path = if is_plain { path.into() } else { format!("'{}'", path.replace('\'', r"'\''")) };
    match session.run(&format!("git-lfs-authenticate {path} download"), job).query().await {
        Ok(text) => serde_json::from_str(&text).map_err(|_| {
            HostError::unreadable("the answer of git-lfs-authenticate", "it is not the expected JSON").into()
        }),
        Err(HostError::Command { status, .. }) if status.ends_with(" 127") => Ok(Link::default()),
        Err(error) => Err(ssh::explain(error.into())),
    }
}

//! The `git` source: a branch or tag of a repository.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    credentials::{Login, Secret, merge_login, reject_secret_references},
    remote::{GitUrl, Remote},
    ssh::SshServer,
};
use crate::model::{
    error::{ModelError, Result},
    id::digest,
};

#[derive(Clone)]
pub struct Git {
    pub remote: Remote,
    /// A branch or a tag; the repository's default if absent.
    pub branch: Option<String>,
    /// In PEM. Also applies to the servers of submodules and LFS files, so an SSH remote may have one.
    pub ca_certificate: Option<String>,
    pub submodules: bool,
    pub lfs: bool,
}

impl Git {
    pub(super) fn fingerprint(&self) -> String {
        let location = match &self.remote {
            Remote::Web(url, _) => url.to_string(),
            Remote::Ssh(server, path) => server.location_of(path),
        };
        let mut parts = vec!["git", &location];
        parts.extend((!self.submodules).then_some("no submodules"));
        parts.extend((!self.lfs).then_some("no LFS"));
        digest(&parts)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct GitFields {
    url: String,
    branch: Option<String>,
    submodules: Option<bool>,
    lfs: Option<bool>,
    user: Option<String>,
    password: Option<Secret>,
    private_key: Option<Secret>,
    known_hosts: Option<String>,
    ca_certificate: Option<String>,
    password_from_secret: Option<IgnoredAny>,
    private_key_from_secret: Option<IgnoredAny>,
}

impl GitFields {
    pub(super) fn validate(self) -> Result<Git> {
        reject_secret_references("git", &[self.password_from_secret, self.private_key_from_secret])?;
        let branch = self.branch.filter(|branch| !branch.is_empty());
        let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        if branch
            .as_ref()
            .is_some_and(|branch| branch.len() > 255 || branch.contains(is_forbidden) || branch.contains(".."))
        {
            return Err(ModelError::invalid("git.branch", "it is not the name of a branch or a tag"));
        }
        let GitUrl { url, login: in_url, ssh_path } = GitUrl::parse("git.url", &self.url)?;
        let login = merge_login("git", in_url, self.user, self.password)?;
        let remote = if let Some(path) = ssh_path {
            let login = login.unwrap_or(Login { user: "git".into(), password: None });
            let server = SshServer::new("git", url.host, url.port, login, self.private_key, self.known_hosts)?;
            Remote::Ssh(server, path)
        } else if self.private_key.is_some() || self.known_hosts.is_some() {
            return Err(ModelError::invalid("git", "privateKey and knownHosts need an SSH url"));
        } else {
            Remote::Web(url, login)
        };
        let (submodules, lfs) = (self.submodules.unwrap_or(true), self.lfs.unwrap_or(true));
        Ok(Git { remote, branch, ca_certificate: self.ca_certificate, submodules, lfs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::source::Source;

    #[test]
    fn gits_two_ways_to_write_an_ssh_address_are_told_apart() {
        for (url, expected) in [
            ("git@example.org:team/a b.git", "git example.org 22 team/a b.git"),
            ("me@example.org:/srv/a.git", "me example.org 22 /srv/a.git"),
            ("example.org:a.git", "git example.org 22 a.git"),
            ("ssh://me@[::1]:2222/srv/a%20b.git", "me [::1] 2222 /srv/a b.git"),
            ("ssh://example.org/~me/a.git", "git example.org 22 ~me/a.git"),
        ] {
            let source = Source::parse(&format!("source: {{git: {{url: '{url}', privateKey: k}}}}"));
            let Ok(Source::Git(Git { remote: Remote::Ssh(server, path), .. })) = source else { panic!("{url}") };
            assert_eq!(format!("{} {} {} {path}", server.user, server.host, server.port), expected);
        }
    }
}

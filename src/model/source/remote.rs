//! Where a git repository is, and which credentials it gets.
//!
//! A repository names other servers, for its submodules and LFS files. Anyone who can commit chooses those addresses, so
//! they are validated like the source's own.

use std::fmt;

use super::{
    credentials::Login,
    ssh::{SshServer, remote_path},
    url::{Url, WEB_SCHEMES, percent_decoded},
};
use crate::model::error::{ModelError, Result};

#[derive(Clone)]
pub enum Remote {
    Web(Url, Option<Login>),
    /// The server, and the repository's path on it.
    Ssh(SshServer, String),
}

/// An address in any form that git accepts for HTTP or SSH.
pub(super) struct GitUrl {
    pub url: Url,
    pub login: Option<Login>,
    /// For SSH: the unescaped path to pass to git on the server.
    pub ssh_path: Option<String>,
}

impl GitUrl {
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        // git's scp-like form, `user@host:path`, in which the path is relative and not escaped.
        let scp_like = text
            .trim()
            .split_once(':')
            .filter(|(place, path)| !place.contains('/') && !path.starts_with("//") && !path.starts_with(':'));
        let full = scp_like.map_or_else(|| text.into(), |(place, _)| format!("ssh://{place}/"));
        let (url, login) = Url::parse(field, &full, &["https", "http", "ssh"])?;
        let path = match scp_like {
            Some((_, path)) => path.into(),
            None => percent_decoded(if url.path.starts_with("/~") { &url.path[1..] } else { &url.path }),
        };
        let ssh_path = (url.scheme == "ssh").then(|| remote_path(field, path)).transpose()?;
        Ok(Self { url, login, ssh_path })
    }
}

impl Remote {
    /// Resolves an address, `text`, that the repository at `parent` gives for a submodule or an LFS server. `self` is the
    /// source's own remote, whose credentials go only to the same scheme, host and port.
    pub fn locate(&self, field: &str, parent: &Self, text: &str) -> Result<Self> {
        if text.starts_with("./") || text.starts_with("../") {
            let joined =
                |base| join(base, text).ok_or_else(|| ModelError::invalid(field, "it leads above its server's root"));
            return match parent {
                Self::Web(url, login) => {
                    let (url, _) = Url::parse(field, &(url.origin() + &joined(&url.path)?), WEB_SCHEMES)?;
                    Ok(Self::Web(url, login.clone()))
                }
                Self::Ssh(server, path) => Ok(Self::Ssh(server.clone(), remote_path(field, joined(path)?)?)),
            };
        }
        let GitUrl { url, login, ssh_path } = GitUrl::parse(field, text)?;
        match (self, ssh_path) {
            (_, None) => Ok(self.on_web(url, login.filter(|login| login.password.is_some()))),
            (Self::Ssh(server, _), Some(path))
                if server.host.eq_ignore_ascii_case(&url.host) && server.port == url.port_or_default() =>
            {
                Ok(Self::Ssh(server.clone(), path))
            }
            // Another SSH server would need a credential, so try HTTPS. Contents are checked against their hashes anyway.
            (_, Some(path)) => Ok(self.on_web(self.web_url_for(field, &url.host, &path)?, None)),
        }
    }

    /// Returns the web URL at which hosting services offer the repository that is at `path` over SSH.
    pub fn web_url_for(&self, field: &str, host: &str, path: &str) -> Result<Url> {
        let origin = match self {
            Self::Web(own, _) if own.host.eq_ignore_ascii_case(host) => own.origin(),
            _ => format!("https://{host}"),
        };
        Ok(Url::parse(field, &format!("{origin}/{}", path.trim_start_matches('/')), WEB_SCHEMES)?.0)
    }

    /// Returns the source's own login, if `url` has the source's origin.
    pub fn login_for(&self, url: &Url) -> Option<Login> {
        match self {
            Self::Web(own, login) if own.has_origin_of(url) => login.clone(),
            _ => None,
        }
    }

    fn on_web(&self, url: Url, in_url: Option<Login>) -> Self {
        let login = in_url.or_else(|| self.login_for(&url));
        Self::Web(url, login)
    }
}

/// Joins paths by git's rules, not a URL's: `base` is a directory and may be relative, and `..` above it gives `None`.
fn join(base: &str, relative: &str) -> Option<String> {
    let mut names: Vec<&str> = base.split('/').filter(|name| !name.is_empty()).collect();
    for name in relative.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            name => names.push(name),
        }
    }
    Some(format!("{}{}", if base.starts_with('/') { "/" } else { "" }, names.join("/")))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Web(url, _) => url.fmt(f),
            Self::Ssh(server, path) => write!(f, "{}:{path}", server.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::source::Source;

    fn locate(source: &str, text: &str) -> Result<(String, bool)> {
        let Ok(Source::Git(git)) = Source::parse(&format!("git: {{url: '{source}', user: me, password: p}}")) else {
            panic!("{source}")
        };
        let found = git.remote.locate("url", &git.remote, text)?;
        Ok((found.to_string(), !matches!(found, Remote::Web(_, None))))
    }

    #[test]
    fn a_submodule_gets_the_credentials_only_on_the_sources_own_server() {
        let (web, ssh) = ("https://a.example/team/site.git", "a.example:team/site.git");
        for (source, text, place, has_credentials) in [
            (web, "../lib.git", "https://a.example/team/lib.git", true),
            (web, "https://me@a.example:443/lib", "https://a.example:443/lib", true),
            (web, "https://a.example:8443/lib", "https://a.example:8443/lib", false),
            (web, "http://a.example/lib", "http://a.example/lib", false),
            (web, "git@a.example:team/lib.git", "https://a.example/team/lib.git", true),
            (web, "git@b.example:lib.git", "https://b.example/lib.git", false),
            (ssh, "../../lib.git", "a.example:lib.git", true),
            (ssh, "ssh://git@a.example/srv/lib", "a.example:/srv/lib", true),
            (ssh, "ssh://git@a.example:2222/lib", "https://a.example/lib", false),
            (ssh, "https://a.example/lib", "https://a.example/lib", false),
        ] {
            assert_eq!(locate(source, text).unwrap(), (place.into(), has_credentials), "{text}");
        }
        for text in ["/srv/lib", "file:///srv/lib", "ext::true", "../../../lib", "../../-option"] {
            assert!(locate(ssh, text).is_err(), "{text}");
        }
    }
}

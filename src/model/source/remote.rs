//! Where a git repository is, and which credentials it gets. A repository names others, for its submodules and its
//! LFS files, so whoever can commit to it chooses those addresses.

use std::fmt;

use super::{Login, SshServer, remote_path};
use crate::model::{
    address::{Url, decoded},
    error::{ModelError, Result},
};

#[derive(Clone)]
pub enum Remote {
    Web(Url, Option<Login>),
    /// A repository on that server.
    Ssh(SshServer, String),
}

pub(super) struct GitUrl {
    pub url: Url,
    pub login: Option<Login>,
    /// For SSH: the path as the server's git is to be given it.
    pub ssh_path: Option<String>,
}

impl GitUrl {
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        // git's short form, `user@host:path`, in which the path is relative and not escaped.
        let short = text
            .trim()
            .split_once(':')
            .filter(|(place, path)| !place.contains('/') && !path.starts_with("//") && !path.starts_with(':'));
        let full = short.map_or_else(|| text.into(), |(place, _)| format!("ssh://{place}/"));
        let (url, login) = Url::parse(field, &full, &["https", "http", "ssh"])?;
        let path = match short {
            Some((_, path)) => path.into(),
            None => decoded(if url.path.starts_with("/~") { &url.path[1..] } else { &url.path }),
        };
        let ssh_path = (url.scheme == "ssh").then(|| remote_path(field, path)).transpose()?;
        Ok(Self { url, login, ssh_path })
    }
}

impl Remote {
    /// Finds the repository that `parent` calls `text`. `self` is the source's own remote, whose credentials go only
    /// to its scheme, host and port.
    pub fn locate(&self, field: &str, parent: &Self, text: &str) -> Result<Self> {
        if text.starts_with("./") || text.starts_with("../") {
            let joined =
                |base| join(base, text).ok_or_else(|| ModelError::invalid(field, "it leads above its server's root"));
            return match parent {
                Self::Web(url, login) => {
                    let (url, _) = Url::parse(field, &(url.origin() + &joined(&url.path)?), &["https", "http"])?;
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
            // SSH admits nobody without a credential. What arrives is checked against its hash, whoever serves it.
            (_, Some(path)) => Ok(self.on_web(self.web_twin(field, &url.host, &path)?, None)),
        }
    }

    /// Where hosting services offer over the web what they have at `path` over SSH.
    pub fn web_twin(&self, field: &str, host: &str, path: &str) -> Result<Url> {
        let origin = match self {
            Self::Web(own, _) if own.host.eq_ignore_ascii_case(host) => own.origin(),
            _ => format!("https://{host}"),
        };
        Ok(Url::parse(field, &format!("{origin}/{}", path.trim_start_matches('/')), &["https", "http"])?.0)
    }

    /// The source's own login, if `url` may be sent it.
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

/// As in git, `base` counts as a directory.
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

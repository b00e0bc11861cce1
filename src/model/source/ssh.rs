//! The `ssh` source: a directory on an SSH server. A git remote uses the same description of a server.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    credentials::{Login, Secret, reject_secret_references},
    url::host_name,
};
use crate::model::{
    error::{ModelError, Result},
    id::digest,
};

#[derive(Clone)]
pub struct Ssh {
    pub server: SshServer,
    pub path: String,
}

impl Ssh {
    pub(super) fn fingerprint(&self) -> String {
        digest(&["ssh", &self.server.location_of(&self.path)])
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SshFields {
    host: String,
    path: String,
    port: Option<String>,
    user: Option<String>,
    password: Option<Secret>,
    private_key: Option<Secret>,
    known_hosts: Option<String>,
    password_from_secret: Option<IgnoredAny>,
    private_key_from_secret: Option<IgnoredAny>,
}

impl SshFields {
    pub(super) fn validate(self) -> Result<Ssh> {
        reject_secret_references("ssh", &[self.password_from_secret, self.private_key_from_secret])?;
        let port = self.port.map(|port| port.trim().parse()).transpose();
        let port = port.map_err(|_| ModelError::invalid("ssh.port", "it is not a number up to 65535"))?;
        let login = Login { user: self.user.ok_or(ModelError::Missing("ssh.user"))?, password: self.password };
        let server = SshServer::new(
            "ssh",
            host_name("ssh.host", self.host.trim())?,
            port,
            login,
            self.private_key,
            self.known_hosts,
        )?;
        Ok(Ssh { server, path: remote_path("ssh.path", self.path)? })
    }
}

#[derive(Clone)]
pub struct SshServer {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub auth: SshAuth,
    /// Lines of OpenSSH's `known_hosts`. If absent, the host key seen at the first sync is the only one ever accepted.
    pub known_hosts: Option<String>,
}

#[derive(Clone)]
pub enum SshAuth {
    Password(Secret),
    PrivateKey(Secret),
}

impl SshServer {
    pub(super) fn new(
        field: &str,
        host: String,
        port: Option<u16>,
        login: Login,
        key: Option<Secret>,
        known_hosts: Option<String>,
    ) -> Result<Self> {
        let Login { user, password } = login;
        if user.is_empty()
            || user.len() > 255
            || user.starts_with('-')
            || !user.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+".contains(c))
        {
            return Err(ModelError::invalid(field, "the user's name may hold only letters, digits and . _ - @ +"));
        }
        let auth = match (password, key) {
            (Some(password), None) => SshAuth::Password(password),
            (None, Some(key)) => SshAuth::PrivateKey(key),
            _ => return Err(ModelError::invalid(field, "SSH needs exactly one of password and privateKey")),
        };
        Ok(Self { host, port: port.unwrap_or(22), user, auth, known_hosts })
    }

    /// Identifies `path` on this server in a fingerprint.
    pub(super) fn location_of(&self, path: &str) -> String {
        format!("{}@{}:{} {path}", self.user, self.host, self.port)
    }
}

/// Validates a path on an SSH server. git or rsync would read a leading `-` as an option, and `:` as a protocol.
pub(super) fn remote_path(field: &str, path: String) -> Result<String> {
    if path.is_empty() || path.len() > 4096 || path.starts_with(['-', ':']) || path.contains(char::is_control) {
        return Err(ModelError::invalid(
            field,
            "its path must have 1 to 4096 bytes, no control character, and no - or : in front",
        ));
    }
    Ok(path)
}

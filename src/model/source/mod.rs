//! Where a volume's contents come from. Tenants write this, so every part is checked here, once.

pub mod encoding;
pub mod remote;

use serde::{Deserialize, de::IgnoredAny};

use self::{
    encoding::NameEncoding,
    remote::{GitUrl, Remote},
};
use super::{
    address::{Url, host_name},
    error::{ModelError, Result},
    id::digest,
    names::is_plain_name,
};

/// It has neither `Debug` nor `Display`.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: Option<Secret>,
}

#[derive(Clone)]
pub enum Source {
    Git(Git),
    Http(Http),
    S3(S3),
    /// A directory on that server.
    Ssh(SshServer, String),
}

#[derive(Clone)]
pub struct Git {
    pub remote: Remote,
    /// A branch or a tag; the repository's default if absent.
    pub branch: Option<String>,
    /// For the servers of its submodules and LFS files too, and so even with an SSH remote.
    pub ca_certificate: Option<String>,
    pub submodules: bool,
    pub lfs: bool,
}

#[derive(Clone)]
pub struct Web {
    pub url: Url,
    pub login: Option<Login>,
    /// In PEM, trusted in place of the system's authorities.
    pub ca_certificate: Option<String>,
}

#[derive(Clone)]
pub struct Http {
    pub web: Web,
    pub unpack: bool,
    pub name_encoding: Option<NameEncoding>,
}

#[derive(Clone)]
pub struct S3 {
    pub endpoint: Web,
    pub bucket: String,
    pub region: String,
    /// A folder or one object, with no `/` at either end.
    pub path: String,
    /// The access key and the secret key; absent for a public bucket.
    pub keys: Option<(String, Secret)>,
}

#[derive(Clone)]
pub struct SshServer {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub proof: Proof,
    /// Without it, the first key that the server shows is the only one that is ever accepted.
    pub known_hosts: Option<String>,
}

#[derive(Clone)]
pub enum Proof {
    Password(Secret),
    PrivateKey(Secret),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    source: Option<Box<Block>>,
    git: Option<GitFields>,
    http: Option<HttpFields>,
    s3: Option<S3Fields>,
    ssh: Option<SshFields>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GitFields {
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct HttpFields {
    url: String,
    #[serde(default)]
    unpack: bool,
    name_encoding: Option<String>,
    user: Option<String>,
    password: Option<Secret>,
    ca_certificate: Option<String>,
    password_from_secret: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct S3Fields {
    endpoint_url: String,
    bucket_name: String,
    region: String,
    path: Option<String>,
    access_key: Option<String>,
    secret_key: Option<Secret>,
    ca_certificate: Option<String>,
    access_key_from_secret: Option<IgnoredAny>,
    secret_key_from_secret: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SshFields {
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

impl Source {
    /// The block may stand alone or under the key `source`.
    pub fn parse(text: &str) -> Result<Self> {
        // The usual excerpt of the file could show a password.
        let mut block: Block =
            serde_saphyr::from_str(text).map_err(|problem| ModelError::invalid("source", problem.without_snippet()))?;
        if let Block { source: Some(inner), git: None, http: None, s3: None, ssh: None } = block {
            block = *inner;
        }
        match block {
            Block { source: None, git: Some(git), http: None, s3: None, ssh: None } => git.check().map(Self::Git),
            Block { source: None, git: None, http: Some(http), s3: None, ssh: None } => http.check().map(Self::Http),
            Block { source: None, git: None, http: None, s3: Some(s3), ssh: None } => s3.check().map(Self::S3),
            Block { source: None, git: None, http: None, s3: None, ssh: Some(ssh) } => ssh.check(),
            _ => Err(ModelError::invalid("source", "give exactly one of git, http, s3 and ssh")),
        }
    }

    /// Differs for a source that could have other contents, and holds no credential.
    pub fn fingerprint(&self) -> String {
        let on = |server: &SshServer, path: &str| format!("{}@{}:{} {path}", server.user, server.host, server.port);
        // An option counts only when it is set, so that adding one leaves the stored fingerprints as they are.
        match self {
            Self::Git(Git { remote, submodules, lfs, .. }) => {
                let place = match remote {
                    Remote::Web(url, _) => url.to_string(),
                    Remote::Ssh(server, path) => on(server, path),
                };
                let mut parts = vec!["git", &place];
                parts.extend((!submodules).then_some("no submodules"));
                parts.extend((!lfs).then_some("no LFS"));
                digest(&parts)
            }
            Self::Http(Http { web, unpack, name_encoding }) => {
                let (url, unpack) = (web.url.with_query(), unpack.to_string());
                let mut parts = vec!["http", &url, &unpack];
                parts.extend(name_encoding.map(NameEncoding::name));
                digest(&parts)
            }
            Self::S3(S3 { endpoint, bucket, path, .. }) => digest(&["s3", &endpoint.url.to_string(), bucket, path]),
            Self::Ssh(server, path) => digest(&["ssh", &on(server, path)]),
        }
    }
}

impl GitFields {
    fn check(self) -> Result<Git> {
        no_secrets("git", &[self.password_from_secret, self.private_key_from_secret])?;
        let branch = self.branch.filter(|branch| !branch.is_empty());
        let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        if branch
            .as_ref()
            .is_some_and(|branch| branch.len() > 255 || branch.contains(is_forbidden) || branch.contains(".."))
        {
            return Err(ModelError::invalid("git.branch", "it is not the name of a branch or a tag"));
        }
        let GitUrl { url, login: in_url, ssh_path } = GitUrl::parse("git.url", &self.url)?;
        let login = login("git", in_url, self.user, self.password)?;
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

impl HttpFields {
    fn check(self) -> Result<Http> {
        no_secrets("http", &[self.password_from_secret])?;
        let (url, in_url) = Url::parse("http.url", &self.url, &["https", "http"])?;
        let login = login("http", in_url, self.user, self.password)?;
        let name_encoding =
            self.name_encoding.map(|label| NameEncoding::parse("http.nameEncoding", &label)).transpose()?;
        if name_encoding.is_some() && !self.unpack {
            return Err(ModelError::invalid("http.nameEncoding", "it needs unpack"));
        }
        Ok(Http { web: Web { url, login, ca_certificate: self.ca_certificate }, unpack: self.unpack, name_encoding })
    }
}

impl S3Fields {
    fn check(self) -> Result<S3> {
        no_secrets("s3", &[self.access_key_from_secret, self.secret_key_from_secret])?;
        let (url, None) = Url::parse("s3.endpointUrl", &self.endpoint_url, &["https", "http"])? else {
            return Err(ModelError::invalid(
                "s3.endpointUrl",
                "it cannot hold credentials; use accessKey and secretKey",
            ));
        };
        for (field, name) in [("s3.bucketName", &self.bucket_name), ("s3.region", &self.region)] {
            if !is_plain_name(name, 255) {
                return Err(ModelError::invalid(
                    field,
                    format!("{name:?} is not made of letters, digits, '.', '_' and '-'"),
                ));
            }
        }
        let keys = match (self.access_key, self.secret_key) {
            (Some(access), Some(secret)) => Some((access.trim().into(), secret.expose().trim().to_owned().into())),
            (None, None) => None,
            _ => {
                return Err(ModelError::invalid(
                    "s3",
                    "give both accessKey and secretKey, or neither for a public bucket",
                ));
            }
        };
        let endpoint = Web { url, login: None, ca_certificate: self.ca_certificate };
        let path = self.path.unwrap_or_default().trim_matches('/').into();
        Ok(S3 { endpoint, bucket: self.bucket_name, region: self.region, path, keys })
    }
}

impl SshFields {
    fn check(self) -> Result<Source> {
        no_secrets("ssh", &[self.password_from_secret, self.private_key_from_secret])?;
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
        Ok(Source::Ssh(server, remote_path("ssh.path", self.path)?))
    }
}

impl SshServer {
    fn new(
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
        let proof = match (password, key) {
            (Some(password), None) => Proof::Password(password),
            (None, Some(key)) => Proof::PrivateKey(key),
            _ => return Err(ModelError::invalid(field, "SSH needs exactly one of password and privateKey")),
        };
        Ok(Self { host, port: port.unwrap_or(22), user, proof, known_hosts })
    }
}

fn login(field: &str, in_url: Option<Login>, user: Option<String>, password: Option<Secret>) -> Result<Option<Login>> {
    let (url_user, url_password) = in_url.map(|login| (login.user, login.password)).unzip();
    match (user.or(url_user), password.or(url_password.flatten())) {
        (None, Some(_)) => Err(ModelError::invalid(field, "a password needs a user")),
        (user, password) => Ok(user.map(|user| Login { user, password })),
    }
}

fn remote_path(field: &str, path: String) -> Result<String> {
    if path.is_empty() || path.len() > 4096 || path.starts_with(['-', ':']) || path.contains(char::is_control) {
        return Err(ModelError::invalid(
            field,
            "its path must have 1 to 4096 bytes, no control character, and no - or : in front",
        ));
    }
    Ok(path)
}

fn no_secrets(field: &str, references: &[Option<IgnoredAny>]) -> Result<()> {
    if references.iter().any(Option::is_some) {
        return Err(ModelError::invalid(
            field,
            "a Secret cannot be read outside a cluster; give the credential inline",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn the_way_that_a_file_was_saved_makes_no_difference() {
        for text in [
            "ssh: {host: a, path: /p, user: u, port: 2222, password: 007}",
            "\u{feff}# note\r\nssh:\r\n  host: a\r\n  path: /p\r\n  user: u\r\n  port: \"2222\"\r\n  password: '007'\r\n",
        ] {
            let Ok(Source::Ssh(SshServer { port: 2222, proof: Proof::Password(password), .. }, _)) =
                Source::parse(text)
            else {
                panic!("{text}")
            };
            assert_eq!(password.expose(), "007");
        }
    }

    #[test]
    fn a_mistake_is_named_without_showing_a_credential() {
        for (text, words) in [
            ("{}", "exactly one of"),
            ("{http: {url: 'https://a'}, git: {url: 'https://a'}}", "exactly one of"),
            ("http: {url: 'https://a', password: hunter2, unpak: true}", "unknown field `unpak`"),
            ("http: {url: 'https://a', password: hunter2}", "needs a user"),
            ("http: {url: 'ftp://me:hunter2@a'}", "must start with https://"),
            ("http: {url: 'https://a', password: 'hunter2}", "line 1"),
            ("git: {url: /srv/repository}", "local paths"),
            ("git: {url: 'file:///srv/repository'}", "local paths"),
            ("git: {url: 'ext::sh -c id'}", "local paths"),
            ("git: {url: 'a:--upload-pack=id', password: hunter2, user: u}", "no - or :"),
            ("git: {url: 'https://a/r', branch: 'x:refs/heads/y'}", "not the name of a branch"),
            ("git: {url: 'https://a/r', passwordFromSecret: {name: a, key: b}}", "outside a cluster"),
            ("ssh: {host: a, path: /p, user: u}", "exactly one of password"),
            ("ssh: {host: -oProxyCommand=id, path: /p, user: u, password: hunter2}", "neither a name"),
            ("ssh: {host: a, path: /p, user: \"u\\nProxyCommand id\", password: hunter2}", "only letters"),
            ("s3: {endpointUrl: 'https://a', bucketName: ../b, region: r}", "bucketName"),
            ("s3: {endpointUrl: 'https://a', bucketName: b, region: r, secretKey: hunter2}", "both accessKey"),
        ] {
            let message = Source::parse(text).err().unwrap().to_string();
            assert!(message.contains(words) && !message.contains("hunter2"), "{text}: {message}");
        }
    }

    /// Manifests store these values. A source whose fingerprint changes is downloaded and published again.
    #[test]
    fn fingerprints_do_not_change_between_releases() {
        for (text, expected) in [
            ("http: {url: 'https://a.example'}", "0906741f728ab6e54f99ee07d81021e7"),
            ("http: {url: 'HTTPS://me:p@A.Example.:0443/a b/ü?t=1#part'}", "e80a5b72232be805ccae99022ccc22a5"),
            (r"http: {url: 'http://a:80/b/../%2e/c\{d}^?e=''f'''}", "91d3c5123e2465c4dd1d8a0cc451a8db"),
            ("http: {url: 'http://0x7f.1/a?', unpack: true, nameEncoding: cp932}", "203067308e1ee9dca6f1f17c5f45ecc9"),
            ("http: {url: 'http://[::FFFF:a00:1]/'}", "488a1a16833bd21de8559663f9344fbb"),
            ("git: {url: 'https://A.example:443/a/../r.git?t=1', branch: b}", "faaff64199dc48f3f1a1840a2446051c"),
            ("git: {url: 'https://a/r', submodules: false, lfs: false}", "7b955646d4479f79200476f1a786ce1d"),
            ("git: {url: 'me@A.example:../a%20b?#.git', privateKey: k}", "32b5529da79f118adeb9267ed7ef21cc"),
            ("git: {url: 'ssh://A.example:2222/~/../a%20b.git', privateKey: k}", "a2761922522698e7e609196d92ef713f"),
            (
                "s3: {endpointUrl: 'https://S3.example:443/a/../b', bucketName: b, region: r, path: /c/../d/}",
                "3be33cf70021fe19ab10378ed4babf74",
            ),
            ("ssh: {host: A.example., path: /a/../b, user: u, password: p}", "e58e4c898ca91501f4143334a8d41cc8"),
        ] {
            assert_eq!(Source::parse(text).unwrap().fingerprint(), expected, "{text}");
        }
    }
}

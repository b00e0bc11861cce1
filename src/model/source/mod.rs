//! Where a synced volume's contents come from, with one file for each kind of source.
//!
//! Tenants write the definition. The controller parses it to report mistakes early, and `cistern sync` to fetch it. Every
//! field of a `Source` has been validated, and no error quotes a credential.

pub mod credentials;
pub mod encoding;
pub mod git;
pub mod http;
pub mod remote;
pub mod s3;
pub mod ssh;
pub mod url;

use serde::Deserialize;

use self::{
    git::{Git, GitFields},
    http::{Http, HttpFields},
    s3::{S3, S3Fields},
    ssh::{Ssh, SshFields},
};
use super::error::{ModelError, Result};

#[derive(Clone)]
pub enum Source {
    Git(Git),
    Http(Http),
    S3(S3),
    Ssh(Ssh),
}

impl Source {
    /// Parses a YAML definition, which may stand alone or under the key `source`.
    pub fn parse(text: &str) -> Result<Self> {
        // The parser's usual excerpt of the file could show a password.
        let block: Block =
            serde_saphyr::from_str(text).map_err(|problem| ModelError::invalid("source", problem.without_snippet()))?;
        block.validate()
    }

    /// Returns a digest that differs between sources that could have different contents, and covers no credential.
    ///
    /// Manifests store the digest. A new option must therefore count only when it differs from its default.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Git(git) => git.fingerprint(),
            Self::Http(http) => http.fingerprint(),
            Self::S3(s3) => s3.fingerprint(),
            Self::Ssh(ssh) => ssh.fingerprint(),
        }
    }
}

/// The definition as the tenant wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    source: Option<Box<Block>>,
    git: Option<GitFields>,
    http: Option<HttpFields>,
    s3: Option<S3Fields>,
    ssh: Option<SshFields>,
}

impl Block {
    fn validate(self) -> Result<Source> {
        let not_one = || ModelError::invalid("source", "give exactly one of git, http, s3 and ssh");
        let Self { source, git, http, s3, ssh } = self;
        let keys = [
            source.map(|inner| if inner.source.is_none() { inner.validate() } else { Err(not_one()) }),
            git.map(|fields| fields.validate().map(Source::Git)),
            http.map(|fields| fields.validate().map(Source::Http)),
            s3.map(|fields| fields.validate().map(Source::S3)),
            ssh.map(|fields| fields.validate().map(Source::Ssh)),
        ];
        let mut given = keys.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(source), None) => source,
            _ => Err(not_one()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        ssh::{SshAuth, SshServer},
        *,
    };

    #[test]
    fn the_way_that_a_file_was_saved_makes_no_difference() {
        for text in [
            "ssh: {host: a, path: /p, user: u, port: 2222, password: 007}",
            "\u{feff}# note\r\nssh:\r\n  host: a\r\n  path: /p\r\n  user: u\r\n  port: \"2222\"\r\n  password: '007'\r\n",
        ] {
            let Ok(Source::Ssh(Ssh {
                server: SshServer { port: 2222, auth: SshAuth::Password(password), .. }, ..
            })) = Source::parse(text)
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
            ("source: {source: {http: {url: 'https://a'}}}", "exactly one of"),
            ("{source: {http: {url: 'https://a'}}, git: {url: 'https://a'}}", "exactly one of"),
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

//! The URL of a source, or of a redirect or link that its server gives.
//!
//! A URL keeps its spelling: the case of its host, a default port, dot segments and escapes. Stored fingerprints hash that
//! spelling, S3 signs it, and an SSH server resolves `..` itself. `url::Url` normalizes all of these as a browser does, so
//! it only resolves references here. `http::Uri` splits the text, as it does in the HTTP client, and so both see one host.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Position;

use super::credentials::{Login, Secret};
use crate::model::{
    error::{ModelError, Result},
    nfs::Server,
};

pub const WEB_SCHEMES: &[&str] = &["https", "http"];
const MAX_URL_BYTES: usize = 8192;
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>').add(b'`');

/// A URL without its credentials. `Display` also leaves out the query, which may hold a token.
#[derive(Clone)]
pub struct Url {
    pub scheme: String,
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: Option<u16>,
    /// Percent-encoded, and starting with `/`.
    pub path: String,
    query: Option<String>,
}

impl Url {
    /// Returns the URL, and any credentials that `text` held. Errors name `field`, and never quote `text`.
    pub fn parse(field: &str, text: &str, schemes: &[&str]) -> Result<(Self, Option<Login>)> {
        let invalid = |problem: &str| ModelError::invalid(field, problem);
        let wrong_scheme =
            || invalid(&format!("it must start with {}://; local paths are not allowed", schemes.join(":// or ")));
        if text.len() > MAX_URL_BYTES {
            return Err(invalid("it is longer than 8 KiB"));
        }
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(wrong_scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        if !schemes.contains(&scheme.as_str()) {
            return Err(wrong_scheme());
        }
        if !rest.split(['/', '?', '#']).next().and_then(|start| start.rsplit('@').next()).is_some_and(str::is_ascii) {
            return Err(invalid("its host is not ASCII; write the form that starts with xn--"));
        }
        let escaped = utf8_percent_encode(rest, UNSENDABLE).to_string();
        // `http::Uri` takes a quote in a path, but not in a query.
        let escaped = match escaped.split_once('?') {
            Some((start, query)) => format!("{start}?{}", query.replace('"', "%22")),
            None => escaped,
        };
        let uri: http::Uri =
            format!("{scheme}://{escaped}").parse().map_err(|_| invalid("it is not a well-formed URL"))?;
        let authority = uri.authority().ok_or_else(|| invalid("it names no host"))?.as_str();
        let (login, host_and_port) =
            authority.rsplit_once('@').map_or((None, authority), |(login, host_and_port)| (Some(login), host_and_port));
        let host = host_name(field, uri.host().unwrap_or_default())?;
        let port = uri.port_u16();
        if port.is_none() && host_and_port.rsplit(']').next().is_some_and(|end| end.contains(':')) {
            return Err(invalid("its port is not a number up to 65535"));
        }
        let login = login.map(|login| {
            let (user, password) =
                login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
            Login {
                user: percent_decoded(user),
                password: password.map(|password| Secret::from(percent_decoded(password))),
            }
        });
        Ok((Self { scheme, host, port, path: uri.path().into(), query: uri.query().map(String::from) }, login))
    }

    /// Returns the target of a redirect from this URL, and any credentials that `location` held.
    pub fn join(&self, location: &str) -> Result<(Self, Option<Login>)> {
        const FIELD: &str = "the redirect";
        let malformed = |_| ModelError::invalid(FIELD, "it is not a well-formed URL");
        let location = location.split('#').next().unwrap_or_default().trim();
        let has_scheme = location.split(['/', '?']).next().is_some_and(|start| start.contains(':'));
        let text = if has_scheme {
            location.into()
        } else if location.starts_with("//") {
            format!("{}:{location}", self.scheme)
        } else {
            self.origin() + &resolve(&self.path, location).map_err(malformed)?
        };
        let (url, login) = Self::parse(FIELD, &text, WEB_SCHEMES)?;
        Ok((Self { path: resolve(&url.path, "").map_err(malformed)?, ..url }, login))
    }

    /// Returns a URL on the same server, with another path and no query.
    pub fn with_path(&self, path: &str) -> Self {
        Self { path: path.into(), query: None, ..self.clone() }
    }

    pub fn port_or_default(&self) -> u16 {
        self.port.unwrap_or(match self.scheme.as_str() {
            "https" => 443,
            "ssh" => 22,
            _ => 80,
        })
    }

    /// Whether both URLs have the same scheme, host and port. A credential never leaves its origin.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.scheme == other.scheme
            && self.host.eq_ignore_ascii_case(&other.host)
            && self.port_or_default() == other.port_or_default()
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority())
    }

    pub fn authority(&self) -> String {
        self.port.map_or_else(|| self.host.clone(), |port| format!("{}:{port}", self.host))
    }

    /// Returns the text to request. Never log or show the result.
    pub fn with_query(&self) -> String {
        self.query.as_ref().map_or_else(|| self.to_string(), |query| format!("{self}?{query}"))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority(), self.path)
    }
}

/// Resolves a reference that has no scheme or host against `path`. Returns a path without dot segments, and any query.
fn resolve(path: &str, reference: &str) -> Result<String, url::ParseError> {
    // Escaping for the round trip keeps the crate from rewriting a signed link, or from reading `/\host` as a host.
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'?');
    let escape = |text| utf8_percent_encode(text, ESCAPED).to_string();
    let resolved = url::Url::parse(&format!("http://host{}", escape(path)))?.join(&escape(reference))?;
    Ok(percent_decoded(&resolved[Position::BeforePath..]))
}

/// Validates a host name or an IP address. Drops a final dot, and puts an IPv6 address in brackets.
pub fn host_name(field: &str, text: &str) -> Result<String> {
    let host = Server::parse(text.strip_suffix('.').unwrap_or(text)).map(|host| host.to_string());
    host.map_err(|_| ModelError::invalid(field, "its host is neither a name nor an IP address"))
}

pub fn percent_decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_secrets() {
        let (url, login) = Url::parse("url", " HTTPS://me:p%40ss@[::1]:8443/a b/ü?token=x#part", &["https"]).unwrap();
        let login = login.unwrap();
        assert_eq!((login.user.as_str(), login.password.unwrap().expose()), ("me", "p@ss"));
        assert_eq!(url.to_string(), "https://[::1]:8443/a%20b/%C3%BC");
        assert_eq!(url.with_query(), "https://[::1]:8443/a%20b/%C3%BC?token=x");
    }

    #[test]
    fn a_redirect_keeps_its_origin_only_with_the_same_scheme_host_and_port() {
        let (base, _) = Url::parse("url", "https://example.org/a/b?token=x", &["https"]).unwrap();
        for (location, expected, is_same) in [
            ("c?at=1:2", "https://example.org/a/c?at=1:2", true),
            ("../../c/./d//e#part", "https://example.org/c/d//e", true),
            ("?page=2", "https://example.org/a/b?page=2", true),
            ("/c/d/..", "https://example.org/c/", true),
            ("https://EXAMPLE.org:443", "https://EXAMPLE.org:443/", true),
            ("//example.org:8443/c", "https://example.org:8443/c", false),
            ("http://example.org:443/c", "http://example.org:443/c", false),
            ("https://files.example.org/c", "https://files.example.org/c", false),
        ] {
            let (url, _) = base.join(location).unwrap();
            assert_eq!((url.with_query().as_str(), url.has_origin_of(&base)), (expected, is_same));
        }
        assert!(base.join("file:///etc/passwd").is_err());
    }

    #[test]
    fn anything_but_a_plain_host_under_a_known_scheme_is_refused() {
        for text in [
            "/etc",
            "file:///etc",
            "ext::sh -c x",
            "https://",
            "https://-oProxyCommand=x/",
            "https://a:99999/",
            "https://a\\@b/",
        ] {
            assert!(Url::parse("url", text, &["https"]).is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_keeps_the_spelling_that_a_browser_would_normalize() {
        for text in [
            "https://EXAMPLE.org:443/a",
            "http://example.org:80/a",
            "https://example.org/a/../b/./%2e%2E//c",
            r#"https://example.org/a\b/{c}^"|%7e%zz"#,
            "https://example.org/?name*=UTF-8''a",
            "https://example.org/a?",
            "https://127.1/",
            "https://0x7f.0.0.01/",
            "https://files.2/",
            "https://xn--a.example/",
            "https://[::ffff:10.0.0.1]/",
        ] {
            assert_eq!(Url::parse("url", text, &["https", "http"]).unwrap().0.with_query(), text);
        }
    }

    #[test]
    fn the_host_that_is_checked_is_the_host_that_is_requested() {
        for (text, host) in [
            ("https://a.example@b.example/", "b.example"),
            ("https://a@b@c.example/", "c.example"),
            ("https://a.example#@b.example/", "a.example"),
            ("https://a.example?@b.example/", "a.example"),
            (r"https://a.example/\@b.example/", "a.example"),
            ("https://a.example./", "a.example"),
            ("https://2130706433/", "2130706433"),
            ("https://[0:0:0:0:0:0:0:1]/", "[::1]"),
        ] {
            let (url, _) = Url::parse("url", text, &["https"]).unwrap();
            let requested: http::Uri = url.with_query().parse().unwrap();
            assert_eq!((url.host.as_str(), requested.host()), (host, Some(host)), "{text}");
        }
    }

    #[test]
    fn each_fault_of_a_url_has_its_own_message() {
        for (text, problem) in [
            (format!("https://a/{}", "a".repeat(MAX_URL_BYTES)).as_str(), "it is longer than 8 KiB"),
            ("https:a", "it must start with https://; local paths are not allowed"),
            ("https:///a", "it is not a well-formed URL"),
            (r"https://a\b/", "it is not a well-formed URL"),
            ("https://%61/", "it is not a well-formed URL"),
            ("https://bücher.example/", "its host is not ASCII; write the form that starts with xn--"),
            ("https://a!b/", "its host is neither a name nor an IP address"),
            ("https://a:/", "its port is not a number up to 65535"),
            ("https://a:65536/", "its port is not a number up to 65535"),
        ] {
            let message = Url::parse("url", text, &["https"]).err().unwrap().to_string();
            assert_eq!(message, format!("url: {problem}"), "{text}");
        }
    }

    #[test]
    fn a_redirect_loses_its_dot_segments_and_keeps_every_other_byte() {
        let (base, _) = Url::parse("url", "https://A.example:443/a/./b%2Fc/d?token=x", &["https"]).unwrap();
        for (location, expected) in [
            ("", "https://A.example:443/a/b%2Fc/d"),
            ("?", "https://A.example:443/a/b%2Fc/d?"),
            ("e f/ü", "https://A.example:443/a/b%2Fc/e%20f/%C3%BC"),
            ("/<e>`?f=\"g\"", "https://A.example:443/%3Ce%3E%60?f=%22g%22"),
            ("../../../../e", "https://A.example:443/e"),
            ("/e//../f/.", "https://A.example:443/e/f/"),
            ("/c:/../e", "https://A.example:443/e"),
            ("/e/%2e%2E/{f}^", "https://A.example:443/e/%2e%2E/{f}^"),
            ("/e?name*=UTF-8''f/../g?h", "https://A.example:443/e?name*=UTF-8''f/../g?h"),
            (r"/\b.example/e", r"https://A.example:443/\b.example/e"),
            ("/.//b.example/e", "https://A.example:443//b.example/e"),
            ("//127.1/e/../f", "https://127.1/f"),
            ("HTTP://B.example:80/e/../f", "http://B.example:80/f"),
        ] {
            assert_eq!(base.join(location).unwrap().0.with_query(), expected, "{location}");
        }
        for location in ["https:e", "e:f", "///b.example"] {
            assert!(base.join(location).is_err(), "{location}");
        }
    }
}

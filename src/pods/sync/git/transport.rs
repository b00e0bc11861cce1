//! How git reaches one remote: its URL, and the settings that carry the checked addresses and the credentials.

use crate::{
    host::memory_files::MemoryFiles,
    model::source::{credentials::Login, remote::Remote, url::Url},
    pods::{
        error::{PodError, Result},
        sync::{
            job::Job,
            ssh::{self, Session},
            web::basic_authorization,
        },
    },
    web::network,
};

pub struct Transport {
    /// The URL to give git, which holds no credential.
    pub url: String,
    /// The only protocol that git may use.
    pub protocol: String,
    pub settings: Vec<(&'static str, String)>,
    pub session: Option<Session>,
    _files: MemoryFiles,
}

impl Transport {
    /// Resolves the remote's host, and prepares its credentials. Blocks.
    pub fn prepare(remote: &Remote, ca_certificate: Option<&str>, job: &Job) -> Result<Self> {
        let mut files = MemoryFiles::default();
        match remote {
            Remote::Web(url, login) => {
                let settings = web_settings(url, login.as_ref(), ca_certificate, &mut files)?;
                Ok(Self { url: url.to_string(), protocol: url.scheme.clone(), settings, session: None, _files: files })
            }
            Remote::Ssh(server, path) => {
                let session = Session::prepare(server, job)?;
                let settings = vec![("core.sshCommand", session.command_line.clone()), ("ssh.variant", "ssh".into())];
                let url = format!("{}:{path}", ssh::ALIAS);
                Ok(Self { url, protocol: "ssh".into(), settings, session: Some(session), _files: files })
            }
        }
    }
}

/// Pins git to the addresses that the guard has checked. Turns redirects off, since they would lead to unchecked ones.
fn web_settings(
    url: &Url,
    login: Option<&Login>,
    ca_certificate: Option<&str>,
    files: &mut MemoryFiles,
) -> Result<Vec<(&'static str, String)>> {
    let (host, port) = (&url.host, url.port_or_default());
    let addresses = network::resolve(host, port).map_err(|error| PodError::fetch(url, error))?;
    let bracketed = |address: &std::net::SocketAddr| {
        if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }
    };
    let mut settings = vec![("http.followRedirects", "false".into())];
    if !host.starts_with('[') {
        settings.push((
            "http.curloptResolve",
            format!("{host}:{port}:{}", addresses.iter().map(bracketed).collect::<Vec<_>>().join(",")),
        ));
    }
    settings.extend(login.map(|login| ("http.extraHeader", format!("Authorization: {}", basic_authorization(login)))));
    match (ca_certificate, std::env::var("SSL_CERT_FILE")) {
        (Some(pem), _) => {
            settings.extend([("http.sslCAInfo", files.add(pem)?), ("http.sslCAPath", "/dev/null".into())]);
        }
        (None, Ok(file)) => settings.push(("http.sslCAInfo", file)),
        (None, Err(_)) => {}
    }
    Ok(settings)
}

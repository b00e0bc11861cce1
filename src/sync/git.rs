//! A commit of a git repository. The last one fetched is kept, so that the next fetch brings only what has changed.

use std::{
    fs::{self, File},
    sync::Arc,
};

use super::{
    Job, archive, network,
    shelf::Version,
    ssh::{self, MemoryFiles, Session},
    web::basic_authorization,
};
use crate::{
    host::{
        command::{Command, Tool},
        dir::shared_path_of,
    },
    model::{
        error::{Error, IoContext, Result, if_exists},
        size::Bytes,
        source::{Git, Remote, Web},
    },
    work::blocking,
};

const GIT: Tool = Tool { program: "git", package: "git" };
const PRLIMIT: Tool = Tool { program: "prlimit", package: "util-linux" };
/// In the state directory between syncs. During one it is in the work directory, and so goes if that sync fails.
const REPOSITORY: &str = "git";
/// Every file arrives as it was committed, whatever the repository's own attributes say.
const ATTRIBUTES: &str = "* -export-ignore -export-subst -text -eol -ident -filter -working-tree-encoding\n";

struct Connection {
    url: String,
    settings: Vec<(&'static str, String)>,
    session: Option<Session>,
    _files: MemoryFiles,
}

pub async fn fetch(Git { remote, branch }: Git, job: Arc<Job>) -> Result<Version> {
    let prepared = job.clone();
    let connection = blocking(move || Connection::prepare(&remote, &prepared)).await?;
    let (reference, commit) = connection.look_up(branch.as_deref(), &job).await?;
    if let Some(current) = job.current_at(&commit) {
        return Ok(current);
    }
    let (kept, in_use) = (job.shelf.state.entry(REPOSITORY), job.work.entry(REPOSITORY));
    if_exists(tokio::fs::rename(&kept, &in_use).await).doing("take up the repository")?;
    let git = || connection.git(&job);
    let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    git().args(["init", "--quiet", "--bare", "--template=", format]).run().await?;

    let fetch = |depth: &[&str]| {
        git().args(["fetch", "--quiet", "--no-tags"]).args(depth).args([
            "--",
            &connection.url,
            &format!("+{reference}:refs/synced"),
        ])
    };
    match fetch(&["--depth=1"]).run().await {
        Err(Error::Command { output, .. }) if output.contains("dumb http") => fetch(&[]).run().await,
        fetched => fetched.map_err(ssh::explain),
    }?;
    // The branch may have moved on since it was looked up.
    let commit = git().args(["rev-parse", "--verify", "refs/synced^{commit}"]).query().await?.trim().to_owned();
    let info = in_use.join("info");
    blocking(move || {
        fs::create_dir_all(&info).and_then(|()| fs::write(info.join("attributes"), ATTRIBUTES)).doing("set git up")
    })
    .await?;
    let tar = format!("{}/commit.tar", shared_path_of(job.work.file()));
    // A few objects can name each other over and over, and so stand for a tree of any size.
    let most = job.limits.size.plus(Bytes(job.limits.entries.saturating_mul(2048))).plus(Bytes::mib(1));
    let bounded = git().through(PRLIMIT).args([&format!("--fsize={}", most.0), "--core=0", "--", "git"]);
    match bounded.args(["archive", "--format=tar", "--output", &tar, &commit]).run().await {
        Err(Error::Command { status, .. }) if status.contains("SIGXFSZ") => {
            return Err(Error::invalid("the commit", "it is over the limits; see --max-size and --max-entries"));
        }
        archived => drop(archived?),
    }
    git().args(["gc", "--quiet", "--prune=now"]).run().await?;
    blocking(move || {
        archive::unpack(&File::open(tar).doing("read the commit")?, &job)?;
        fs::rename(in_use, kept).doing("keep the repository")?;
        Ok(Version::at(commit))
    })
    .await
}

impl Connection {
    /// It blocks.
    fn prepare(remote: &Remote, job: &Job) -> Result<Self> {
        let mut files = MemoryFiles::default();
        let (url, settings, session) = match remote {
            Remote::Web(web) => (web.url.to_string(), web_settings(web, &mut files)?, None),
            Remote::Ssh(server, path) => {
                let session = Session::prepare(server, job)?;
                let settings = vec![("core.sshCommand", session.command_line.clone()), ("ssh.variant", "ssh".into())];
                (format!("{}:{path}", ssh::ALIAS), settings, Some(session))
            }
        };
        Ok(Self { url, settings, session, _files: files })
    }

    /// It reads no configuration but this, which goes through the environment since it can hold a password.
    fn git(&self, job: &Job) -> Command {
        let protocol =
            self.url.split_once("://").filter(|_| self.session.is_none()).map_or("ssh", |(scheme, _)| scheme);
        let fixed =
            [("gc.auto", "0"), ("maintenance.auto", "false"), ("fetch.unpackLimit", "1"), ("safe.directory", "*")];
        let settings: Vec<(&str, &str)> =
            self.settings.iter().map(|(key, value)| (*key, value.as_str())).chain(fixed).collect();
        let mut git = GIT.command().isolated().dying_with_us().deadline(job.time_left());
        for (index, (key, value)) in settings.iter().enumerate() {
            git = git.env(&format!("GIT_CONFIG_KEY_{index}"), key).env(&format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git = git
            .env("GIT_CONFIG_COUNT", settings.len().to_string())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ALLOW_PROTOCOL", protocol)
            // Without a home of its own, curl would look for a .netrc in the user's.
            .env("HOME", shared_path_of(job.work.file()))
            .env("GIT_DIR", format!("{}/{REPOSITORY}", shared_path_of(job.work.file())));
        self.session.iter().fold(git, |git, session| session.equip(git))
    }

    /// The full name of the reference, and the commit that it leads to. A branch wins over a tag of its name.
    async fn look_up(&self, branch: Option<&str>, job: &Job) -> Result<(String, String)> {
        let references = branch.map_or_else(
            || vec!["HEAD".into()],
            |name| vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
        );
        let peeled = references.iter().map(|reference| format!("{reference}^{{}}"));
        let listing = self.git(job).args(["ls-remote", "--", &self.url]).args(&references).args(peeled).query().await;
        let listing = listing.map_err(|error| match ssh::explain(error) {
            Error::Command { output, .. } if output.contains("terminal prompts disabled") => {
                Error::fetch(&self.url, "the server wants a user and a password, or does not accept those given")
            }
            Error::Command { output, .. } if output.contains("returned error: 30") => Error::fetch(
                &self.url,
                "it redirects, and git's redirects are not followed; give the final URL, which usually ends in .git",
            ),
            other => other,
        })?;
        let commit_of = |name: &str| {
            listing
                .lines()
                .filter_map(|line| line.split_once('\t'))
                .find(|(_, found)| *found == name)
                .map(|(commit, _)| commit.to_owned())
        };
        let found = references.into_iter().find_map(|name| {
            let commit = commit_of(&format!("{name}^{{}}")).or_else(|| commit_of(&name))?;
            Some((name, commit))
        });
        let missing =
            branch.map_or_else(|| "default branch; name one".into(), |name| format!("branch or tag {name:?}"));
        found.ok_or_else(|| Error::fetch(&self.url, format!("the repository has no {missing}")))
    }
}

/// git's own redirects would lead to addresses that have not been checked.
fn web_settings(web: &Web, files: &mut MemoryFiles) -> Result<Vec<(&'static str, String)>> {
    let (host, port) = (&web.url.host, web.url.port.unwrap_or(if web.url.scheme == "https" { 443 } else { 80 }));
    let addresses = network::resolve(host, port).map_err(|error| Error::fetch(&web.url, error))?;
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
    settings.extend(
        web.login.as_ref().map(|login| ("http.extraHeader", format!("Authorization: {}", basic_authorization(login)))),
    );
    match (&web.ca_certificate, std::env::var("SSL_CERT_FILE")) {
        (Some(pem), _) => {
            settings.extend([("http.sslCAInfo", files.add(pem)?), ("http.sslCAPath", "/dev/null".into())]);
        }
        (None, Ok(file)) => settings.push(("http.sslCAInfo", file)),
        (None, Err(_)) => {}
    }
    Ok(settings)
}

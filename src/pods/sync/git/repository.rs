//! A bare repository in the work directory, and the one remote that git may reach from it.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::transport::Transport;
use crate::{
    host::{
        command::{Command, Tool},
        dir::shared_path_of,
        error::{HostError, IoContext},
    },
    model::{error::ModelError, size::Bytes, source::remote::Remote},
    pods::{
        error::{PodError, Result},
        sync::{
            archive,
            builder::{Builder, directory_at},
            job::Job,
            limits::Tally,
            ssh,
            watchdog::{self, Usage},
        },
    },
    work::tasks::blocking,
};

const GIT: Tool = Tool { program: "git", package: "git" };
const PRLIMIT: Tool = Tool { program: "prlimit", package: "util-linux" };
/// Makes every file arrive as it was committed, whatever the repository's own attributes say. `filter` is left to mark
/// LFS files, and runs nothing, since no filter is configured.
const ATTRIBUTES: &str = "* -export-ignore -export-subst -text -eol -ident -working-tree-encoding\n";
const SYNCED: &str = "refs/synced";

/// A commit that has been fetched, and its place in the tree.
pub struct Checkout {
    pub repository: Repository,
    pub commit: String,
    pub path: PathBuf,
}

pub struct Repository {
    pub remote: Remote,
    transport: Transport,
    /// A path to the repository that a child process can open.
    directory: String,
    job: Arc<Job>,
}

impl Repository {
    /// Prepares the connection to `remote`. `name` is the repository's path in the work directory, and need not exist yet.
    pub async fn open(remote: Remote, ca_certificate: Option<String>, name: &str, job: Arc<Job>) -> Result<Self> {
        let directory = format!("{}/{name}", shared_path_of(job.work.file()));
        blocking(move || {
            let transport = Transport::prepare(&remote, ca_certificate.as_deref(), &job)?;
            Ok(Self { remote, transport, directory, job })
        })
        .await
    }

    /// Returns a git command that ignores the machine's configuration. Settings go through the environment, since they
    /// can hold a password.
    pub fn git(&self) -> Command {
        let Transport { protocol, settings, session, .. } = &self.transport;
        let fixed =
            [("gc.auto", "0"), ("maintenance.auto", "false"), ("fetch.unpackLimit", "1"), ("safe.directory", "*")];
        let settings: Vec<(&str, &str)> =
            settings.iter().map(|(key, value)| (*key, value.as_str())).chain(fixed).collect();
        let mut git = GIT.command().isolated().dying_with_us().deadline(self.job.time_left());
        for (index, (key, value)) in settings.iter().enumerate() {
            git = git.env(&format!("GIT_CONFIG_KEY_{index}"), key).env(&format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git = git
            .env("GIT_CONFIG_COUNT", settings.len().to_string())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ALLOW_PROTOCOL", protocol)
            // Without a home of its own, curl would look for a .netrc in the user's.
            .env("HOME", shared_path_of(self.job.work.file()))
            .env("GIT_DIR", &self.directory);
        session.iter().fold(git, |git, session| session.with_askpass(git))
    }

    /// Creates the repository unless it exists. The length of `commit` selects SHA-1 or SHA-256.
    pub async fn initialize(&self, commit: &str) -> Result<(), HostError> {
        let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        self.git().args(["init", "--quiet", "--bare", "--template=", format]).run().await?;
        let info = Path::new(&self.directory).join("info");
        blocking(move || {
            fs::create_dir_all(&info).and_then(|()| fs::write(info.join("attributes"), ATTRIBUTES)).doing("set git up")
        })
        .await
    }

    /// Fetches a reference or a commit, without its history if the server can do that. Returns the commit.
    pub async fn fetch(&self, wanted: &str) -> Result<String> {
        let refspec = format!("+{wanted}:{SYNCED}");
        let fetched = match self.transfer(&["--depth=1"], &[&refspec]).await {
            Err(HostError::Command { output, .. }) if output.contains("dumb http") => {
                self.transfer(&[], &[&refspec]).await
            }
            fetched => fetched,
        };
        fetched.map_err(|error| self.explain(error))?;
        self.synced().await
    }

    /// Fetches every branch and tag with its history, to find `commit` on a server that refuses to fetch by hash.
    pub async fn fetch_by_history(&self, commit: &str) -> Result<()> {
        let is_shallow = self.git().args(["rev-parse", "--is-shallow-repository"]).query().await?.trim() == "true";
        let flags: &[&str] = if is_shallow { &["--prune", "--unshallow"] } else { &["--prune"] };
        let fetched = self.transfer(flags, &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]).await;
        fetched.map_err(|error| self.explain(error))?;
        match self.git().args(["update-ref", SYNCED, &format!("{commit}^{{commit}}")]).run().await {
            Err(HostError::Command { .. }) => Err(PodError::fetch(&self.remote, format!("it has no commit {commit}"))),
            Err(error) => Err(error.into()),
            Ok(_) => Ok(()),
        }
    }

    async fn transfer(&self, flags: &[&str], refspecs: &[&str]) -> Result<String, HostError> {
        let fetch = self.git().args(["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]).args(flags);
        let (directory, limits) = (PathBuf::from(&self.directory), self.job.limits);
        let before = watchdog::measure(directory.clone()).await;
        // A pack and its index can be a little larger than the files in them. Its objects are not the tree's entries.
        let free = Usage { bytes: before.bytes + limits.size.0 / 16 + Bytes::mib(1).0, entries: u64::MAX };
        let too_large = watchdog::over_limits(directory, limits, free);
        fetch.args(["--", &self.transport.url]).args(refspecs).run_unless(too_large).await
    }

    /// Returns the commit that was fetched last.
    pub async fn synced(&self) -> Result<String> {
        Ok(self.git().args(["rev-parse", "--verify", &format!("{SYNCED}^{{commit}}")]).query().await?.trim().into())
    }

    /// Writes a commit's files into the directory `at` of the new tree. Returns `tally` with them counted.
    pub async fn export(&self, commit: &str, at: &Path, tally: Tally) -> Result<Tally> {
        let (job, at) = (self.job.clone(), at.to_owned());
        let tar = format!("{}/commit.tar", shared_path_of(job.work.file()));
        // A few objects can name each other over and over, and so stand for a tree of any size.
        let max_bytes = job.limits.size.plus(Bytes(job.limits.entries.saturating_mul(2048))).plus(Bytes::mib(1));
        let bounded = self.git().through(PRLIMIT).args([&format!("--fsize={}", max_bytes.0), "--core=0", "--", "git"]);
        match bounded.args(["archive", "--format=tar", "--output", &tar, commit]).run().await {
            Err(HostError::Command { status, .. }) if status.contains("SIGXFSZ") => {
                return Err(ModelError::invalid(
                    "the commit",
                    "it is over the limits; see --max-size and --max-entries",
                )
                .into());
            }
            archived => drop(archived?),
        }
        self.git().args(["gc", "--quiet", "--prune=now"]).run().await?;
        blocking(move || {
            let root = directory_at(&job.tree, &at).doing(format_args!("open {}", at.display()))?;
            let mut builder = Builder::new(&root, tally);
            archive::unpack(&File::open(&tar).doing("read the commit")?, &mut builder, None, job.deadline)?;
            fs::remove_file(tar).doing("remove the commit's archive")?;
            Ok(builder.tally)
        })
        .await
    }

    /// Runs `command`, and returns the NUL-terminated records of its output that start with `prefix`.
    pub async fn records(&self, command: Command, prefix: &'static [u8]) -> Result<Vec<Vec<u8>>, HostError> {
        let path = self.job.work.entry("records");
        let output = tokio::fs::File::create(&path).await.doing("make a file for git's output")?;
        command.query_into(output.into_std().await).await?;
        let read = move || {
            let all = BufReader::new(File::open(path)?).split(0);
            all.filter(|record| record.as_ref().map_or(true, |record| record.starts_with(prefix)))
                .collect::<io::Result<_>>()
        };
        blocking(move || read().doing("read git's output")).await
    }

    /// Returns the settings in a top-level file of the commit, such as `.gitmodules`; none if there is no such file.
    pub async fn settings_in(&self, commit: &str, file: &str) -> Result<HashMap<String, String>> {
        if self.git().args(["ls-tree", commit, "--", file]).query().await?.is_empty() {
            return Ok(HashMap::new());
        }
        let blob = format!("{commit}:{file}");
        let text = self.git().args(["config", "--no-includes", "--null", "--list", "--blob", &blob]).query().await?;
        let pairs = text.split('\0').filter_map(|setting| setting.split_once('\n'));
        Ok(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Rewords the failures of git that a tenant can fix.
    fn explain(&self, error: HostError) -> PodError {
        let problem = match ssh::explain(error.into()) {
            PodError::Host(HostError::Command { output, .. }) if output.contains("terminal prompts disabled") => {
                "the server wants a user and a password, or does not accept those given"
            }
            PodError::Host(HostError::Command { output, .. }) if output.contains("returned error: 30") => {
                "it redirects, and git's redirects are not followed; give the final URL, which usually ends in .git"
            }
            other => return other,
        };
        PodError::fetch(&self.remote, problem)
    }

    /// Asks the remote for a reference's full name and commit. A branch wins over a tag of the same name.
    pub async fn look_up(&self, branch: Option<&str>) -> Result<(String, String)> {
        let references = branch.map_or_else(
            || vec!["HEAD".into()],
            |name| vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
        );
        let peeled = references.iter().map(|reference| format!("{reference}^{{}}"));
        let listing =
            self.git().args(["ls-remote", "--", &self.transport.url]).args(&references).args(peeled).query().await;
        let listing = listing.map_err(|error| self.explain(error))?;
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
        found.ok_or_else(|| PodError::fetch(&self.remote, format!("the repository has no {missing}")))
    }
}

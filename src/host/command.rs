//! Runs programs: never through a shell, always with a deadline.

use std::{
    ffi::OsStr,
    fs::File,
    future::pending,
    io,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Output, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, ChildStderr, ChildStdin},
};

use super::{
    children,
    error::{HostError, IoContext, Result},
};
use crate::work::{crash, tasks::blocking};

const DEFAULT_DEADLINE: Duration = Duration::from_mins(1);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const MAX_QUOTED_CHARS: usize = 1000;
const SETPRIV: Tool = Tool { program: "setpriv", package: "util-linux" };

/// A program, and the Debian package to name when it is missing.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    pub program: &'static str,
    pub package: &'static str,
}

impl Tool {
    /// Finds the program on PATH, or else in the system directories that a user's PATH often lacks.
    pub fn locate(self) -> Result<PathBuf> {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
            .map(|directory| directory.join(self.program))
            .find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0))
            .ok_or(self.missing())
    }

    pub fn command(self) -> Command {
        Command {
            tool: self,
            launcher: None,
            args: Vec::new(),
            env: Vec::new(),
            inherits_env: true,
            deadline: DEFAULT_DEADLINE,
            dies_with_us: false,
        }
    }

    fn missing(self) -> HostError {
        HostError::MissingTool { program: self.program, package: self.package }
    }
}

#[derive(Clone)]
pub struct Command {
    tool: Tool,
    launcher: Option<Tool>,
    args: Vec<std::ffi::OsString>,
    env: Vec<(String, std::ffi::OsString)>,
    inherits_env: bool,
    deadline: Duration,
    dies_with_us: bool,
}

impl Command {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Passes on only `PATH` and what `env` sets, so that this process's credentials and proxies cannot
    /// reach the program.
    pub fn isolated(mut self) -> Self {
        self.inherits_env = false;
        self.env("PATH", std::env::var_os("PATH").unwrap_or_default())
    }

    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Runs `launcher` with these arguments instead of the tool. Errors still name the tool.
    pub fn through(mut self, launcher: Tool) -> Self {
        self.launcher = Some(launcher);
        self
    }

    /// Has the kernel kill the program if this process dies. For programs that may hang and are safe to kill.
    pub fn dying_with_us(mut self) -> Self {
        self.dies_with_us = true;
        self
    }

    /// Runs the program and returns its standard output. At the deadline, kills the program and its children and waits
    /// for them to exit, so that a caller's lock covers everything they do.
    pub async fn run(self) -> Result<String> {
        self.run_unless(pending()).await
    }

    /// Like `run`, but if `stop` resolves first, ends the program as at the deadline and fails with that error.
    pub async fn run_unless(self, stop: impl Future<Output = HostError>) -> Result<String> {
        let program = self.tool.program;
        self.wait(Stdio::piped(), stop).await.inspect(|_| crash::point(program))
    }

    /// Like `run`, for a program that changes nothing and so needs no crash point.
    pub async fn query(self) -> Result<String> {
        self.wait(Stdio::piped(), pending()).await
    }

    /// Like `query`, but writes output of any length to `file`.
    pub async fn query_into(self, file: File) -> Result<()> {
        self.wait(file.into(), pending()).await.map(drop)
    }

    async fn wait(self, output: Stdio, stop: impl Future<Output = HostError>) -> Result<String> {
        let (program, deadline) = (self.tool.program, self.deadline);
        let input = if self.dies_with_us { Stdio::null() } else { children::shared_lock()? };
        let mut child = self.spawn(input, output).await?;
        let group = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
        let mut output = std::pin::pin!(async {
            let (stdout, stderr) = tokio::try_join!(read_start(child.stdout.take()), read_start(child.stderr.take()))?;
            io::Result::Ok(Output { status: child.wait().await?, stdout, stderr })
        });
        let ended = tokio::select! {
            biased;
            output = &mut output => Ok(output),
            () = tokio::time::sleep(deadline) => Err(HostError::Timeout { what: program.into(), limit: deadline }),
            error = stop => Err(error),
        };
        if ended.is_err() && group.is_some_and(|group| killpg(group, Signal::SIGKILL).is_ok()) {
            let _ = output.await;
        }
        let output = ended?.doing(format_args!("wait for {program}"))?;
        if !output.status.success() {
            let text = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
            return Err(HostError::Command { program, status: output.status.to_string(), output: one_line(text) });
        }
        if output.stdout.len() as u64 == MAX_OUTPUT_BYTES {
            return Err(HostError::unreadable(format!("the output of {program}"), "it is 16 MiB or more"));
        }
        if !output.stderr.is_empty() {
            tracing::debug!(program, "{}", one_line(&output.stderr));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Starts a program that reads commands on standard input and answers on standard error. The caller
    /// enforces any deadline.
    pub async fn converse(self) -> Result<(Child, ChildStdin, ChildStderr)> {
        let mut child = self.spawn(Stdio::piped(), children::shared_lock()?).await?;
        let pipes = child.stdin.take().zip(child.stderr.take()).ok_or(io::Error::from(io::ErrorKind::BrokenPipe));
        pipes.map(|(input, output)| (child, input, output)).doing("connect to a program")
    }

    async fn spawn(self, input: Stdio, output: Stdio) -> Result<Child> {
        let (program, executable) = (self.tool.program, self.launcher.unwrap_or(self.tool));
        let path = blocking(move || executable.locate()).await?;
        let mut command = if self.dies_with_us {
            let mut setpriv = tokio::process::Command::new(blocking(|| SETPRIV.locate()).await?);
            setpriv.args(["--pdeathsig", "KILL", "--"]).arg(path);
            setpriv
        } else {
            tokio::process::Command::new(path)
        };
        if !self.inherits_env {
            command.env_clear();
        }
        // In its own process group, the program also misses a terminal's Ctrl-C, and so can finish during shutdown.
        command.args(self.args).env("LC_ALL", "C").envs(self.env).process_group(0);
        match command.stdin(input).stdout(output).stderr(Stdio::piped()).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(executable.missing()),
            spawned => spawned.doing(format_args!("start {program}")),
        }
    }
}

/// Reads up to `MAX_OUTPUT_BYTES` and discards the rest, since a tenant's server can make a program print without end.
async fn read_start(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut start).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(start)
}

pub fn one_line(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    text.split_whitespace()
        .take(MAX_QUOTED_CHARS)
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(MAX_QUOTED_CHARS)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        Tool { program: "sh", package: "dash" }.command().args(["-c", script])
    }

    #[tokio::test]
    async fn warnings_stay_out_of_the_output() {
        assert_eq!(shell("echo warning >&2; echo data").run().await.unwrap(), "data\n");
    }

    #[tokio::test]
    async fn a_failure_quotes_the_program() {
        let error = shell("echo '  no such\n  disk' >&2; exit 5").run().await.unwrap_err();
        assert_eq!(error.to_string(), "sh failed (exit status: 5): no such disk");
    }

    #[tokio::test]
    async fn endless_warnings_are_dropped_and_endless_output_is_an_error() {
        assert_eq!(shell("head -c 17M /dev/zero >&2; echo data").run().await.unwrap(), "data\n");
        assert!(matches!(shell("head -c 17M /dev/zero").run().await, Err(HostError::Unreadable { .. })));
    }

    #[tokio::test]
    async fn a_missing_program_names_its_package() {
        let error = Tool { program: "no-such-program", package: "some-tools" }.command().run().await.unwrap_err();
        assert!(error.to_string().contains("install the package some-tools"), "{error}");
    }

    #[tokio::test]
    async fn the_deadline_ends_children_too() {
        // The child holds the pipe open, so this would hang if it survived.
        let outcome = shell("sleep 100000 & wait").deadline(Duration::from_millis(100)).run().await;
        assert!(matches!(outcome, Err(HostError::Timeout { .. })));
    }
}

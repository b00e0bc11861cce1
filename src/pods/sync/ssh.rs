//! Sets OpenSSH up for one server. Credentials are files in memory, so they reach neither a disk nor an argument.

use std::{
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use super::job::Job;
use crate::{
    host::{
        command::{Command, Tool},
        dir::shared_path_of,
        error::HostError,
        memory_files::MemoryFiles,
    },
    model::source::ssh::{SshAuth, SshServer},
    pods::error::{PodError, Result},
    web::network,
};

const SSH: Tool = Tool { program: "ssh", package: "openssh-client" };
/// The host name that git, rsync and ssh are given. The real host and user are only in the configuration file.
pub const ALIAS: &str = "source";

pub struct Session {
    /// How git or rsync is to run ssh.
    pub command_line: String,
    config: String,
    askpass: Option<String>,
    _files: MemoryFiles,
}

impl Session {
    /// Resolves the server's address, and writes the configuration and the credentials. Blocks.
    pub fn prepare(server: &SshServer, job: &Job) -> Result<Self> {
        SSH.locate()?;
        let SshServer { host, port, user, auth, known_hosts } = server;
        let address = reachable(host, *port, job).map_err(|error| PodError::fetch(host, error))?.ip();
        let mut files = MemoryFiles::default();
        let (checking, hosts) = match known_hosts {
            Some(lines) => ("yes", files.add(&format!("{}\n", lines.replace('\r', "")))?),
            None => ("accept-new", format!("{}/known_hosts", shared_path_of(job.writer.state.file()))),
        };
        let (method, askpass) = match auth {
            SshAuth::PrivateKey(key) => {
                let key = files.add(&format!("{}\n", key.expose().trim().replace('\r', "")))?;
                (format!("PreferredAuthentications publickey\nIdentityFile {key}\nBatchMode yes"), None)
            }
            SshAuth::Password(password) => {
                let script = format!("#!/bin/sh\nexec cat {}\n", files.add(password.expose())?);
                let method = "PreferredAuthentications password,keyboard-interactive\nNumberOfPasswordPrompts 1";
                (method.into(), Some(files.add(&script)?))
            }
        };
        let name = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let name = if *port == 22 { name } else { format!("[{name}]:{port}") };
        let config = files.add(&format!(
            "HostName {address}\nPort {port}\nUser {user}\n{method}\nIdentitiesOnly yes\nIdentityAgent none\n\
             HostKeyAlias {name}\nStrictHostKeyChecking {checking}\nUserKnownHostsFile {hosts}\n\
             GlobalKnownHostsFile /dev/null\nUpdateHostKeys no\nCheckHostIP no\n\
             LogLevel error\nConnectTimeout 30\nServerAliveInterval 15\n"
        ))?;
        Ok(Self { command_line: format!("ssh -F {config}"), config, askpass, _files: files })
    }

    /// Returns an ssh command that runs `command` in the server's shell.
    pub fn run(&self, command: &str, job: &Job) -> Command {
        let ssh = SSH.command().isolated().dying_with_us().deadline(job.time_left());
        self.with_askpass(ssh.args(["-F", &self.config, "--", ALIAS, command]))
    }

    /// Lets an ssh that `command` starts read the password, if there is one.
    pub fn with_askpass(&self, command: Command) -> Command {
        match &self.askpass {
            Some(script) => command.env("SSH_ASKPASS", script).env("SSH_ASKPASS_REQUIRE", "force"),
            None => command,
        }
    }
}

/// Picks the one address that ssh is given: the first that accepts a connection, or else the first.
fn reachable(host: &str, port: u16, job: &Job) -> std::io::Result<SocketAddr> {
    let addresses = network::resolve(host, port)?;
    let answers = |address: &&SocketAddr| {
        addresses.len() > 1 && TcpStream::connect_timeout(address, job.time_left().min(Duration::from_secs(5))).is_ok()
    };
    addresses.iter().find(answers).or(addresses.first()).copied().ok_or_else(|| std::io::ErrorKind::NotFound.into())
}

/// Replaces ssh's output for a wrong host key, which is a page of advice that does not apply here.
pub fn explain(error: PodError) -> PodError {
    match error {
        PodError::Host(HostError::Command { output, .. })
            if output.contains("HOST IDENTIFICATION HAS CHANGED")
                || output.contains("Host key verification failed") =>
        {
            PodError::fetch(
                "over SSH",
                "the server's host key is not the one in knownHosts, or not the one that it showed at first; if the new key is right, put it in knownHosts",
            )
        }
        other => other,
    }
}

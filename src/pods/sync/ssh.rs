//! Sets OpenSSH up for one server. Credentials are files in memory, so they reach neither a disk nor an argument.

use std::{
    fs::{File, Permissions},
    io::Write,
    net::{SocketAddr, TcpStream},
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use rustix::fs::{MemfdFlags, memfd_create};

use super::{Job, network};
use crate::{
    host::{
        command::{Command, Tool},
        dir::shared_path_of,
        error::{HostError, IoContext},
    },
    model::source::{Proof, SshServer},
    pods::error::{PodError, Result},
};

const SSH: Tool = Tool { program: "ssh", package: "openssh-client" };
/// What programs call the server. The configuration holds the rest, so no tenant's text is on their command lines.
pub const ALIAS: &str = "source";

/// Paths to its files are good until it is dropped.
#[derive(Default)]
pub struct MemoryFiles(Vec<File>);

impl MemoryFiles {
    pub fn add(&mut self, contents: &str) -> Result<String> {
        let make = || {
            let mut file = File::from(memfd_create("cistern", MemfdFlags::CLOEXEC)?);
            file.write_all(contents.as_bytes())?;
            file.set_permissions(Permissions::from_mode(0o700))?;
            // The kernel may refuse to run a file that is open for writing.
            File::open(shared_path_of(&file))
        };
        let file = make().doing("keep a file in memory")?;
        let path = shared_path_of(&file);
        self.0.push(file);
        Ok(path)
    }
}

pub struct Session {
    /// How git or rsync is to run ssh.
    pub command_line: String,
    config: String,
    askpass: Option<String>,
    _files: MemoryFiles,
}

impl Session {
    /// It blocks.
    pub fn prepare(server: &SshServer, job: &Job) -> Result<Self> {
        SSH.locate()?;
        let SshServer { host, port, user, proof, known_hosts } = server;
        let address = reachable(host, *port, job).map_err(|error| PodError::fetch(host, error))?.ip();
        let mut files = MemoryFiles::default();
        let (checking, hosts) = match known_hosts {
            Some(lines) => ("yes", files.add(&format!("{}\n", lines.replace('\r', "")))?),
            None => ("accept-new", format!("{}/known_hosts", shared_path_of(job.shelf.state.file()))),
        };
        let (method, askpass) = match proof {
            Proof::PrivateKey(key) => {
                let key = files.add(&format!("{}\n", key.expose().trim().replace('\r', "")))?;
                (format!("PreferredAuthentications publickey\nIdentityFile {key}\nBatchMode yes"), None)
            }
            Proof::Password(password) => {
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

    /// Has the server's shell run `command`.
    pub fn run(&self, command: &str, job: &Job) -> Command {
        let ssh = SSH.command().isolated().dying_with_us().deadline(job.time_left());
        self.equip(ssh.args(["-F", &self.config, "--", ALIAS, command]))
    }

    pub fn equip(&self, command: Command) -> Command {
        match &self.askpass {
            Some(script) => command.env("SSH_ASKPASS", script).env("SSH_ASKPASS_REQUIRE", "force"),
            None => command,
        }
    }
}

/// ssh is given one address, so where a name has several, one that answers is picked.
fn reachable(host: &str, port: u16, job: &Job) -> std::io::Result<SocketAddr> {
    let addresses = network::resolve(host, port)?;
    let answers = |address: &&SocketAddr| {
        addresses.len() > 1 && TcpStream::connect_timeout(address, job.time_left().min(Duration::from_secs(5))).is_ok()
    };
    addresses.iter().find(answers).or(addresses.first()).copied().ok_or_else(|| std::io::ErrorKind::NotFound.into())
}

/// Puts the cause first: for a wrong host key, ssh prints a page of advice that does not apply here.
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

//! A port in front of the guest's NFS server that can go silent, as a dead server does.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::eventually;

pub struct Relay {
    process: Child,
    /// The mount option that leads through it.
    pub option: String,
}

impl Relay {
    pub async fn start(port: u16) -> Self {
        let ends = [&format!("TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr"), "TCP:127.0.0.1:2049,lowport"];
        let process = Command::new("socat").args(ends).process_group(0).spawn().unwrap();
        eventually("the relay listen", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Self { process, option: format!("port={port},proto=tcp") }
    }

    pub fn go_silent(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.process.id().try_into().unwrap()), signal).unwrap();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.process.wait();
    }
}

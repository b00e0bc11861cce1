//! The guests, and what can be done to them.

use std::{
    env,
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;

use crate::api;

/// It only keeps a failure from hanging; no test depends on how fast something is.
const PATIENCE: Duration = Duration::from_mins(4);

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; these tests need the lab: run `make chaos`"))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never saw {what}");
        thread::sleep(Duration::from_millis(200));
    }
}

/// Runs an administrator's command, and returns all that it printed.
#[track_caller]
pub fn assert_says(args: &str, succeeds: bool, phrases: &[&str]) -> String {
    let output = Command::new(setting("CISTERN_BIN")).args(args.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let has_all = phrases.iter().all(|phrase| text.contains(phrase));
    assert!(output.status.success() == succeeds && has_all, "{args}: {phrases:?} in\n{text}");
    text
}

/// Runs `work` for all items at once.
pub fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(pub u8);

impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "node-{}", self.0)
    }
}

impl Node {
    /// Waits until each can take a leg.
    pub fn all() -> Vec<Self> {
        let all: Vec<Self> = (1..=setting("NODES").parse().unwrap()).map(Self).collect();
        let takes_legs = |node: &Self| {
            let pools = api::get("NodePools", &node.to_string()).unwrap_or_default()["spec"]["pools"].take();
            [0, 1].iter().all(|pool| pools[pool]["takesLegs"] == true && pools[pool]["available"].as_u64() > Some(0))
        };
        eventually("the agents' reports", || all.iter().all(takes_legs));
        all
    }

    pub fn named(name: &str) -> Self {
        Self(name.trim_start_matches("node-").parse().unwrap())
    }

    pub fn ip(self) -> String {
        format!("{}{}", setting("LAB_PREFIX"), self.0 + 1)
    }

    pub fn address(self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip().parse().unwrap(), port)
    }

    /// Fails if the script does, or if the guest does not answer.
    pub fn try_run(self, script: &str, timeout: Duration) -> io::Result<String> {
        let (mut guest, mut output) =
            (TcpStream::connect_timeout(&self.address(7000), Duration::from_secs(3))?, String::new());
        guest.set_read_timeout(Some(timeout))?;
        guest.write_all(format!("set -euo pipefail\n{script}").as_bytes())?;
        guest.shutdown(Shutdown::Write)?;
        guest.read_to_string(&mut output)?;
        let answer = output.strip_suffix("lab-exit-status 0\n").map(|text| text.trim().to_owned());
        answer.ok_or_else(|| io::Error::other(output))
    }

    #[track_caller]
    pub fn run(self, script: &str) -> String {
        self.try_run(script, PATIENCE).unwrap_or_else(|error| panic!("on {self}: {script}: {error}"))
    }

    fn ctl(self, action: &str) {
        let output =
            Command::new(setting("REPO") + "/tests/lab/ctl").args([action, &self.0.to_string()]).output().unwrap();
        assert!(output.status.success(), "{action} {self}: {output:?}");
    }

    pub fn power_off(self) {
        self.ctl("power-off");
    }

    pub fn power_on(self) {
        self.ctl("power-on-agent");
    }

    pub fn kill_agent(self) {
        self.run("pid=$(</run/agent.pid); kill -KILL $pid; while kill -0 $pid 2>/dev/null; do sleep 0.1; done");
    }

    pub fn start_agent(self) {
        self.ctl("start-agent");
    }

    pub fn set_paused(self, is_paused: bool) {
        let pid = std::fs::read_to_string(format!("{}/pids/{self}", setting("LAB"))).unwrap();
        kill(Pid::from_raw(pid.trim().parse().unwrap()), if is_paused { Signal::SIGSTOP } else { Signal::SIGCONT })
            .unwrap();
    }

    pub fn set_ready(self, is_ready: bool) {
        let status = if is_ready { "True" } else { "Unknown" };
        api::patch_status("Node", &self.to_string(), json!({"conditions": [{"type": "Ready", "status": status}]}));
    }

    /// Drops what comes `from` these addresses, and what goes `to` those.
    pub fn drop_packets(self, from: &[String], to: &[String]) {
        let rules =
            |field: &str, all: &[String]| all.iter().map(|ip| format!("ip {field} {ip} drop;")).collect::<Vec<_>>();
        self.run(&format!(
            "nft 'table ip partition {{ chain in {{ type filter hook input priority -50; {} }}; \
               chain out {{ type filter hook postrouting priority 200; {} }}; }}'",
            rules("saddr", from).concat(),
            rules("daddr", to).concat()
        ));
    }

    pub fn reconnect(self) {
        self.run("nft delete table ip partition");
    }
}

pub mod api;
mod backend;
mod blocks;
pub mod bucket;
pub mod cluster;
mod copies;
mod crash_points;
mod driver;
pub mod examples;
pub mod link;
pub mod luks;
pub mod operations;
pub mod pair;
pub mod pods;
mod relay;
mod volume;
mod writer;

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

pub use backend::Backend;
pub use driver::{Driver, binary};
pub use relay::Relay;
use tonic::{Code, Status};
pub use volume::{Volume, block, filesystem, with_mode};
pub use writer::{Writer, counter_at};

#[allow(clippy::all, clippy::pedantic, dead_code)]
pub mod csi {
    tonic::include_proto!("csi.v1");

    pub mod registration {
        tonic::include_proto!("pluginregistration");
    }
}

pub const MIB: i64 = 1 << 20;

/// Runs a shell script that must succeed, and returns its trimmed output.
#[track_caller]
pub fn sh(script: &str) -> String {
    let output = Command::new("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// The options of the mount at `path`, if there is one.
pub fn mount_options(path: &str) -> Option<Vec<String>> {
    let table = std::fs::read_to_string("/proc/self/mounts").unwrap();
    let fields = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let top = fields.rev().find(|fields| fields[1] == path.replace(' ', "\\040"))?;
    Some(top[3].split(',').chain([top[2]]).map(String::from).collect())
}

/// The whole reply, from its status line on.
pub fn http_get(address: &str, path: &str) -> String {
    use std::io::{Read, Write};
    let (mut server, mut page) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    server
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .and_then(|()| server.read_to_string(&mut page))
        .unwrap();
    page
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().symlink_metadata().is_ok()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, words: &str) {
    let status = outcome.expect_err(words);
    assert_eq!(status.code(), code, "{status:?}");
    assert!(status.message().contains(words), "{status:?} does not say {words:?}");
}

/// Under emulation each round of a loop is dear, and takes its time from the work that is being tested.
fn pause_after(start: Instant, least_millis: u64) -> Duration {
    (start.elapsed() * 4).clamp(Duration::from_millis(least_millis), Duration::from_millis(500))
}

/// The limit only keeps a failure from hanging; no test depends on how fast something is.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        let mut start = Instant::now();
        while !holds().await {
            tokio::time::sleep(pause_after(start, 50)).await;
            start = Instant::now();
        }
    };
    tokio::time::timeout(Duration::from_mins(2), poll).await.unwrap_or_else(|_| panic!("never saw {what}"));
}

pub fn map(pairs: &[(&str, &str)]) -> std::collections::BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()
}

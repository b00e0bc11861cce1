//! A directory of its own for each test, and the sync that it runs there.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

pub const PASSWORD: &str = "hunter2 $(x) 'y'";

pub struct Site {
    pub home: String,
    _directory: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("cistern-sync-").tempdir().unwrap();
        let site = Self { home: directory.path().display().to_string(), _directory: directory };
        site.sh("chmod 755 .; mkdir www");
        site
    }

    /// Runs a script that must succeed, in the test's directory, and returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output =
            Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(&self.home).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.home)
    }

    pub fn command(&self, source: &Value, flags: &[&str]) -> Command {
        fs::write(self.path("source.yaml"), source.to_string()).unwrap();
        let program = std::env::var("CISTERN_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_cistern").into());
        let mut command = Command::new(program);
        command.args(["sync", "--source", "source.yaml", "--target", "the volume"]).args(flags).current_dir(&self.home);
        // None of these may be used.
        command.envs(["http_proxy", "https_proxy", "ALL_PROXY"].map(|name| (name, "http://127.0.0.1:1")));
        command.envs(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "machine")));
        command.env_remove("no_proxy").env_remove("NO_PROXY");
        command
    }

    #[track_caller]
    fn run(&self, source: &Value, flags: &[&str], succeeds: bool, words: &str) -> String {
        let output = self.command(source, flags).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() == succeeds && said.contains(words), "expected {words:?} in: {said}");
        assert!(!said.contains("hunter2"), "{said}");
        assert_eq!(self.sh("grep -rlsE 'hunter2|PRIVATE KEY' 'the volume' || true"), "");
        said
    }

    #[track_caller]
    pub fn publishes(&self, source: &Value) -> String {
        self.run(source, &[], true, "published ")
    }

    #[track_caller]
    pub fn finds_no_change(&self, source: &Value) {
        let before = self.sh("ls -Ai 'the volume'");
        self.run(source, &[], true, "unchanged ");
        assert_eq!(self.sh("ls -Ai 'the volume'"), before);
    }

    /// It must fail with these words, and leave the volume as it was.
    #[track_caller]
    pub fn refuses(&self, source: &Value, flags: &[&str], words: &str) {
        let before = self.files();
        self.run(source, flags, false, words);
        assert_eq!(self.files(), before);
        self.sh("[[ ! -e 'the volume/..cistern/work' ]]");
    }

    /// Each small file as `path=contents`, as a pod finds them through the top-level links.
    pub fn files(&self) -> String {
        self.sh(
            r"cd 'the volume' 2>/dev/null || exit 0
              find -L . -name '..?*' -prune -o -type f -size -2 -printf '%P=' -exec cat {} \; | LC_ALL=C sort | paste -sd' '",
        )
    }

    /// Leaves the manifests as a release wrote them that did not check its trees.
    pub fn forget_checks(&self) {
        self.sh("for file in 'the volume'/..cistern/..tree-*.json; do
               jq 'del(.. | .checked?, .expanded?)' \"$file\" >manifest; cat manifest >\"$file\"
             done");
    }

    pub fn inode_of(&self, path: &str) -> String {
        self.sh(&format!("stat -Lc %i 'the volume/{path}'"))
    }
}

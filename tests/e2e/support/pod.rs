//! Commands in a running pod.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use super::{
    Namespace,
    command::{self, Outcome, kubectl},
    lab, wait_for, wait_for_ok,
};

pub struct Pod {
    pub(super) namespace: Namespace,
    pub name: String,
}

impl Pod {
    fn shell(&self, script: &str) -> Command {
        kubectl(["-n", self.namespace.0, "exec", &self.name, "--", "sh", "-ec", script])
    }

    /// Runs a script with `sh -e`.
    pub fn try_run(&self, script: &str) -> Outcome {
        command::try_run(&self.shell(script))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        command::run(&self.shell(script))
    }

    #[track_caller]
    pub fn logs(&self, container: &str) -> String {
        command::run(&kubectl(["-n", self.namespace.0, "logs", &self.name, "-c", container]))
    }

    /// Starts a script that prints a line after each write that it has synced.
    pub fn start_writer(&self, script: &str) -> Writer {
        let path = format!("{}/logs/writer-{}-{}", lab::setting("LAB"), self.namespace.0, self.name);
        let (output, log) = (format!("{path}.out"), format!("{path}.log"));
        let mut command = self.shell(script);
        command.stdin(Stdio::null()).stdout(File::create(&output).unwrap()).stderr(File::create(log).unwrap());
        Writer { process: command.spawn().unwrap(), output }
    }

    /// Writes a dense and a sparse file to each claim, and returns their hashes, taken from a copy in the pod's memory.
    /// NFS clients ask for holes and data in one call (READ_PLUS), which a server can get wrong for either kind of file.
    #[track_caller]
    pub fn write_samples(&self, claims: &[&str]) -> String {
        self.run(&format!(
            "head -c 3000001 /dev/urandom >/dev/shm/seed
            for directory in dev/shm {}; do
              cd /$directory; cp /dev/shm/seed dense
              for block in 1 2 70 300; do
                dd if=dense of=sparse bs=20000 skip=$((block % 7)) seek=$block count=1 conv=notrunc
              done
              dd if=/dev/null of=sparse bs=1M seek=9; sync dense sparse
            done 2>/dev/null
            cd /dev/shm; sha256sum dense sparse",
            claims.join(" ")
        ))
    }

    #[track_caller]
    pub fn assert_samples(&self, claims: &[&str], hashes: &str) {
        for claim in claims {
            let found = self.run(&format!("cd /{claim}; sha256sum dense sparse"));
            assert_eq!(found, hashes, "pod {} reads the dense and the sparse file of {claim}", self.name);
        }
    }

    /// How many of the claims have a filesystem larger than 400 MiB.
    #[track_caller]
    pub fn count_over_400mi(&self, claims: &[&str]) -> usize {
        let blocks_and_sizes = self.run(&format!("cd /; stat -f -c '%b %S' {}", claims.join(" ")));
        let bytes = |line: &str| line.split(' ').map(|number| number.parse::<u64>().unwrap()).product::<u64>();
        blocks_and_sizes.lines().filter(|line| bytes(line) > 400 << 20).count()
    }
}

/// A script that writes in the background. One failed write ends it.
pub struct Writer {
    process: Child,
    output: String,
}

impl Writer {
    /// The complete lines that the script has printed so far.
    pub fn acknowledged(&self) -> Vec<String> {
        let output = fs::read_to_string(&self.output).unwrap();
        output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
    }

    /// Waits for two more lines, since the first may be for a write that began earlier.
    #[track_caller]
    pub fn await_progress(&self) {
        let target = self.acknowledged().len() + 2;
        wait_for(600, "the pod to go on writing", || self.acknowledged().len() >= target);
    }

    /// Waits for the script to end without an error, and returns all that it printed.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let status = wait_for_ok(600, "the writer to end", || self.process.try_wait().unwrap().ok_or("still running"));
        assert!(status.success(), "a write failed; see the log beside {}", self.output);
        self.acknowledged().join("\n")
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The process may have ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

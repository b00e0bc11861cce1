//! A long-lived `lvm` shell, which saves a quarter of each `lvcreate`.
//!
//! The shell gives no exit status, so it is used only to create, tag and remove LVs: those commands announce their
//! success, and a fresh report settles any doubt.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin},
    sync::Semaphore,
    task::AbortHandle,
    time::timeout,
};

use super::executor::{DEADLINE, Lvm};
use crate::{
    host::{
        command::one_line,
        error::{HostError, IoContext},
    },
    storage::error::{Result, StorageError},
    work::{crash, tasks::locked},
};

/// No command has this name, so the shell's complaint about it marks the end of an answer.
const END: &str = "end-of-answer";
/// `lvchange` announces a change before it commits it, and says this if the commit then fails.
const NOT_COMMITTED: &str = "Failed to update";
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// An idle shell exits after this long, since it takes more memory than the agent.
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
/// A shell is replaced after this many commands, since it keeps a history of them.
const MAX_COMMANDS: usize = 500;
/// A shell is replaced above this size. It usually takes 21 MiB, but now and then keeps five times that.
const MAX_RESIDENT_KIB: u64 = 48 << 10;
/// The most words in one command. LVM's own limit is 64.
const MAX_WORDS: usize = 60;
/// One shell can start on a command while the other holds the group's lock. A third would only wait.
const MAX_PROCESSES: usize = 2;

pub struct Shell {
    permits: Semaphore,
    idle: Arc<Mutex<Vec<(Process, AbortHandle)>>>,
    /// Set if the shell failed to start, since some builds of LVM have none.
    is_unavailable: AtomicBool,
}

/// One shell. Dropping it closes its input, so that it exits after its current command.
struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStderr>,
    commands: usize,
}

impl Shell {
    pub fn new() -> Self {
        Self { permits: Semaphore::new(MAX_PROCESSES), idle: Arc::default(), is_unavailable: AtomicBool::new(false) }
    }

    /// Runs `lvcreate` with `args`, which must not cause a prompt. After an error, the LV may exist all the same.
    pub async fn lvcreate(&self, lvm: &Lvm, name: &str, args: &[String]) -> Result<()> {
        self.run(lvm, "lvcreate", args, &[format!("Logical volume \"{name}\" created.")]).await
    }

    /// Runs a command that prints all of `success` when it has worked.
    pub async fn run(&self, lvm: &Lvm, command: &str, args: &[String], success: &[String]) -> Result<()> {
        // With log/report_command_log and JSON reports, the quotes come escaped.
        let has_worked = |output: &str| {
            success.iter().all(|text| output.replace('\\', "").contains(text)) && !output.contains(NOT_COMMITTED)
        };
        let _permit = self.permits.acquire().await;
        // With --config, LVM drops all that it knows of its settings and its devices before each command.
        let words = [command.into(), "--config".into(), lvm.settings()].into_iter().chain(args.iter().cloned());
        let (Some(line), Some(mut process)) = (quote(words.collect()), self.take(lvm).await) else {
            // A command whose selection matches nothing exits as if it had worked.
            let output = lvm.command(command).args(args).run().await?;
            return if has_worked(&output) { Ok(()) } else { Err(failure(command, &output)) };
        };
        let Ok(answer) = timeout(DEADLINE, process.ask(&line)).await else {
            process.child.kill().await.doing("end lvm")?;
            return Err(HostError::Timeout { what: "lvm".into(), limit: DEADLINE }.into());
        };
        let answer = answer.unwrap_or_else(|error| error.to_string());
        if !has_worked(&answer) {
            // Wait for the shell to exit, so that nothing changes after the caller has checked what the command did.
            let Process { mut child, input, .. } = process;
            drop(input);
            if timeout(DEADLINE, child.wait()).await.is_err() {
                child.kill().await.doing("end lvm")?;
            }
            return Err(failure(command, &answer));
        }
        crash::point("lvm");
        if process.commands < MAX_COMMANDS && !is_bloated(&process.child).await {
            self.keep(process);
        }
        Ok(())
    }

    async fn take(&self, lvm: &Lvm) -> Option<Process> {
        let idle = locked(&self.idle).pop();
        if let Some((mut process, timer)) = idle {
            timer.abort();
            if matches!(process.child.try_wait(), Ok(None)) {
                return Some(process);
            }
        }
        if self.is_unavailable.load(Ordering::Relaxed) {
            return None;
        }
        let started = Process::start(lvm).await.inspect_err(|error| {
            tracing::info!("each lvcreate will be a process of its own: {error}");
            self.is_unavailable.store(true, Ordering::Relaxed);
        });
        started.ok()
    }

    fn keep(&self, process: Process) {
        let (idle, id) = (self.idle.clone(), process.child.id());
        let timer = tokio::spawn(async move {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            locked(&idle).retain(|(process, _)| process.child.id() != id);
        });
        locked(&self.idle).push((process, timer.abort_handle()));
    }
}

impl Process {
    async fn start(lvm: &Lvm) -> Result<Self> {
        // Without this HOME, the shell would write a history file.
        let command = lvm.program().env("HOME", "/dev/null").env("LVM_OUT_FD", "2").env("LVM_REPORT_FD", "2");
        let (child, input, output) = command.converse().await?;
        let mut process = Self { child, input, output: BufReader::new(output), commands: 0 };
        let greeting = timeout(START_TIMEOUT, process.ask("")).await.unwrap_or_else(|late| Err(late.into()));
        greeting.doing("start lvm's shell")?;
        Ok(process)
    }

    async fn ask(&mut self, line: &str) -> io::Result<String> {
        self.commands += 1;
        self.input.write_all(format!("{line}\n{END}\n").as_bytes()).await?;
        let mut answer = String::new();
        loop {
            let mut bytes = Vec::new();
            if self.output.read_until(b'\n', &mut bytes).await? == 0 {
                return Err(io::Error::other(format!("it has exited. {answer}")));
            }
            match String::from_utf8_lossy(&bytes) {
                line if line.contains(&format!("'{END}'")) => return Ok(answer),
                line => answer.push_str(&line),
            }
        }
    }
}

fn failure(command: &str, output: &str) -> StorageError {
    HostError::Command { program: "lvm", status: command.into(), output: one_line(output.as_bytes()) }.into()
}

async fn is_bloated(child: &Child) -> bool {
    let Some(id) = child.id() else { return false };
    let status = tokio::fs::read_to_string(format!("/proc/{id}/status")).await.unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    resident.is_some_and(|kib: u64| kib > MAX_RESIDENT_KIB)
}

/// Quotes a command line. `None` if the shell would not read the words back as they are.
fn quote(words: Vec<String>) -> Option<String> {
    let is_plain =
        |word: &String| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\'');
    (words.len() <= MAX_WORDS && words.iter().all(is_plain))
        .then(|| words.into_iter().map(|word| format!("'{word}'")).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_process_is_bloated_by_what_it_holds() {
        for (buffer, expected) in [("bs=1M", false), ("bs=64M", true)] {
            let mut dd = tokio::process::Command::new("dd");
            dd.args(["if=/dev/zero", buffer]).stdout(std::process::Stdio::piped()).kill_on_drop(true);
            let mut child = dd.spawn().unwrap();
            tokio::io::AsyncReadExt::read_u8(child.stdout.as_mut().unwrap()).await.unwrap();
            assert_eq!(is_bloated(&child).await, expected, "{buffer}");
        }
    }

    #[test]
    fn no_word_can_become_two_or_start_a_command() {
        let line = |words: &[&str]| quote(words.iter().map(ToString::to_string).collect());
        assert_eq!(line(&["a b", "#\"c\""]).as_deref(), Some(r#"'a b' '#"c"'"#));
        for word in ["a' 'b", "a\nlvremove", "a\t", "", "é"] {
            assert_eq!(line(&["lvcreate", word]), None, "{word:?}");
        }
        assert_eq!(line(&["a"; MAX_WORDS + 1]), None);
    }
}

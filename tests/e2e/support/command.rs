//! Programs on the host.

use std::process::Command;

/// Standard output without its final newlines, or a description of the failure.
pub type Outcome = Result<String, String>;

/// The exit status of `timeout` when the limit is reached.
const TIMED_OUT: i32 = 124;

/// Has a time limit, since a read from a broken NFS server never returns.
pub fn try_run(command: &Command) -> Outcome {
    let mut limited = Command::new("timeout");
    limited.arg("12m").arg(command.get_program()).args(command.get_args());
    limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = limited.output().unwrap();
    assert_ne!(output.status.code(), Some(TIMED_OUT), "{command:?} hangs");
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        Ok(stdout.trim_end_matches('\n').into())
    } else {
        Err(format!("{command:?}: {}\n{stdout}{}", output.status, String::from_utf8_lossy(&output.stderr)))
    }
}

#[track_caller]
pub fn run(command: &Command) -> String {
    expect_success(try_run(command))
}

/// Unlike `unwrap`, prints the failure's lines unescaped.
#[track_caller]
pub fn expect_success(outcome: Outcome) -> String {
    match outcome {
        Ok(output) => output,
        Err(failure) => panic!("{failure}"),
    }
}

/// For exec and logs, and for steps that the manual gives as kubectl commands.
pub fn kubectl<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new("kubectl");
    // Over websockets, kubectl can drop the output of a command that ends quickly.
    command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "false").args(args);
    command
}

//! How cryptsetup and dmsetup are run.

use crate::host::command::{Command, Tool};

pub const CRYPTSETUP: Tool = Tool { program: "cryptsetup", package: "cryptsetup-bin" };

/// udev answers through a semaphore, which a pod with an IPC namespace of its own would wait on for ever.
pub(super) fn without_udev(tool: Tool) -> Command {
    tool.command().env("DM_DISABLE_UDEV", "1")
}

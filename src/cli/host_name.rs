//! The default for `--node-id`.

use anyhow::{Result, anyhow};

use super::args::values::plain_name;

pub fn host_name() -> Result<String> {
    let name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    plain_name::<253>(&name).map_err(|_| anyhow!("the host name {name:?} cannot name a node; pass --node-id"))
}

//! Reads the files that flags name, up to a size limit. Errors name the file.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

use super::{args::commands::NodeConfigArgs, host_name::host_name};
use crate::model::config::{
    MAX_CONFIG_BYTES,
    parse::{Config, config_of},
};

/// Reads the config, with the pools that it gives to `node`.
pub fn read_config(path: &Path, node: &str) -> Result<Config> {
    read_file(path, |text| config_of(node, text))
}

/// Reads this node's config, if one is given.
pub fn read_own_config(NodeConfigArgs { config, node_id }: NodeConfigArgs) -> Result<Option<Config>> {
    let node = node_id.map_or_else(host_name, Ok)?;
    config.map(|file| read_config(&file, &node)).transpose()
}

pub fn read_file<T, E>(path: &Path, parse: impl Fn(&str) -> Result<T, E>) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_CONFIG_BYTES, "it is larger than 1 MiB");
        let text = String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save it in that encoding"))?;
        Ok(parse(&text)?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

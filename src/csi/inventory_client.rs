//! The listing commands' client for a standalone driver's inventory service.

use std::path::Path;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;

use super::wire::inventory::{ListRequest, inventory_client::InventoryClient};
use crate::{inventory::Inventory, model::config::backup_target::TargetConfig};

const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
enum Call {
    List,
    BackupTargets,
}

pub async fn inventory_at(socket: &Path) -> anyhow::Result<Inventory> {
    ask(socket, Call::List).await
}

/// The name under which the driver writes backups, and its targets.
pub async fn backup_targets_at(socket: &Path) -> anyhow::Result<(String, Vec<TargetConfig>)> {
    ask(socket, Call::BackupTargets).await
}

async fn ask<T: DeserializeOwned>(socket: &Path, call: Call) -> anyhow::Result<T> {
    let driver = format!("the driver at {}", socket.display());
    let json = fetch(socket, call).await.with_context(|| format!("cannot fetch {driver}"))?;
    serde_json::from_str(&json).with_context(|| format!("{driver} is unreadable"))
}

async fn fetch(socket: &Path, call: Call) -> anyhow::Result<String> {
    let client = InventoryClient::connect(format!("unix://{}", socket.display())).await;
    let client = client.map_err(|_| anyhow!("nothing answers there, or you may not use the socket"))?;
    let mut client = client.max_decoding_message_size(MAX_REPLY_BYTES);
    let reply = match call {
        Call::List => client.list(ListRequest {}).await,
        Call::BackupTargets => client.backup_targets(ListRequest {}).await,
    };
    let reply = reply.map_err(|status| match status.code() {
        tonic::Code::Unimplemented => anyhow!("it is not a `cistern standalone`; leave out --endpoint"),
        _ => anyhow!("{}", status.message()),
    })?;
    Ok(reply.into_inner().json)
}

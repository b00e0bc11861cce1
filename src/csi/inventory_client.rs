//! The listing commands' client for a standalone driver's inventory service.

use std::path::Path;

use anyhow::{Context, anyhow};

use super::wire::inventory::{ListRequest, inventory_client::InventoryClient};
use crate::admin::inventory::Inventory;

const MAX_REPLY_BYTES: usize = 256 << 20;

pub async fn inventory_at(socket: &Path) -> anyhow::Result<Inventory> {
    let driver = format!("the driver at {}", socket.display());
    let json = fetch(socket).await.with_context(|| format!("cannot fetch {driver}"))?;
    serde_json::from_str(&json).with_context(|| format!("{driver} is unreadable"))
}

async fn fetch(socket: &Path) -> anyhow::Result<String> {
    let client = InventoryClient::connect(format!("unix://{}", socket.display())).await;
    let client = client.map_err(|_| anyhow!("nothing answers there, or you may not use the socket"))?;
    let reply = client.max_decoding_message_size(MAX_REPLY_BYTES).list(ListRequest {}).await;
    let reply = reply.map_err(|status| match status.code() {
        tonic::Code::Unimplemented => anyhow!("it is not a `cistern standalone`; leave out --endpoint"),
        _ => anyhow!("{}", status.message()),
    })?;
    Ok(reply.into_inner().json)
}

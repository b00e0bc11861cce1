//! Lets the listing commands see a standalone driver's records. It is Cistern's own service, and no part of CSI.

use std::{path::Path, sync::Arc};

use anyhow::{Context, anyhow};
use tonic::Request;

use super::{
    reply::{Reply, reply},
    wire::inventory::{ListRequest, ListResponse, inventory_client::InventoryClient, inventory_server},
};
use crate::{admin::inventory::Inventory, node::Node};

const MAX_REPLY_BYTES: usize = 256 << 20;

pub struct InventoryService(pub Arc<Node>);

#[tonic::async_trait]
impl inventory_server::Inventory for InventoryService {
    async fn list(&self, _: Request<ListRequest>) -> Reply<ListResponse> {
        reply("ListInventory", "", async {
            self.0.reporter.publish().await?;
            Ok(ListResponse { json: serde_json::json!(Inventory::of(&*self.0.cx.store).await?).to_string() })
        })
        .await
    }
}

pub async fn inventory_at(socket: &Path) -> anyhow::Result<Inventory> {
    let fetch = async {
        let client = InventoryClient::connect(format!("unix://{}", socket.display())).await;
        let client = client.map_err(|_| anyhow!("nothing answers there, or you may not use the socket"))?;
        let reply = client.max_decoding_message_size(MAX_REPLY_BYTES).list(ListRequest {}).await;
        let reply = reply.map_err(|status| match status.code() {
            tonic::Code::Unimplemented => anyhow!("it is not a `cistern standalone`; leave out --endpoint"),
            _ => anyhow!("{}", status.message()),
        })?;
        anyhow::Ok(serde_json::from_str(&reply.get_ref().json)?)
    };
    fetch.await.with_context(|| format!("cannot fetch the driver at {}", socket.display()))
}

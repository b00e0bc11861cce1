//! The inventory service, through which the listing commands see a standalone driver's records. Only `cistern
//! standalone` serves it, and it is no part of CSI.

use std::sync::Arc;

use tonic::Request;

use super::{
    reply::{Reply, reply},
    wire::inventory::{ListRequest, ListResponse, inventory_server},
};
use crate::{inventory::Inventory, node::Node};

pub struct InventoryService(pub Arc<Node>);

#[tonic::async_trait]
impl inventory_server::Inventory for InventoryService {
    async fn list(&self, _: Request<ListRequest>) -> Reply<ListResponse> {
        reply("ListInventory", "", async {
            self.0.report_afresh().await?;
            Ok(ListResponse { json: serde_json::json!(Inventory::of(&*self.0.cx.store).await?).to_string() })
        })
        .await
    }

    async fn backup_targets(&self, _: Request<ListRequest>) -> Reply<ListResponse> {
        reply("ListBackupTargets", "", async {
            let targets: Vec<_> = self.0.cx.targets.all().iter().map(|target| target.config.clone()).collect();
            Ok(ListResponse { json: serde_json::json!((self.0.cluster().await?, targets)).to_string() })
        })
        .await
    }
}

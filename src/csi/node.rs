//! The Node service.

use std::sync::Arc;

use tonic::{Request, Response, transport::server::UdsConnectInfo};

use super::{
    reply::{self, Reply, reply},
    request,
    wire::{self, node_server, node_service_capability as capability, volume_usage::Unit},
};
use crate::{
    model::{error::ModelError, mount_key::MountKey, passphrase::Secret, size::Bytes},
    node::{
        Node,
        mounter::{
            expand::expand,
            request::{Publish, Stage},
            stats::Usage,
        },
    },
};

pub struct NodeService {
    pub node: Arc<Node>,
    /// Whether kubelet repeats NodePublishVolume for running pods. After an error it deletes the pod's directory.
    pub is_republished: bool,
}

#[tonic::async_trait]
impl node_server::Node for NodeService {
    async fn node_get_capabilities(
        &self,
        _: Request<wire::NodeGetCapabilitiesRequest>,
    ) -> Reply<wire::NodeGetCapabilitiesResponse> {
        use capability::rpc::Type;
        let capabilities = [
            Type::StageUnstageVolume,
            Type::GetVolumeStats,
            Type::SingleNodeMultiWriter,
            Type::VolumeMountGroup,
            Type::ExpandVolume,
            Type::VolumeCondition,
        ]
        .map(|rpc| capability::Type::Rpc(capability::Rpc { r#type: rpc.into() }))
        .map(|kind| wire::NodeServiceCapability { r#type: Some(kind) });
        Ok(Response::new(wire::NodeGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }

    async fn node_get_info(&self, _: Request<wire::NodeGetInfoRequest>) -> Reply<wire::NodeGetInfoResponse> {
        reply("NodeGetInfo", "", async {
            Ok(wire::NodeGetInfoResponse {
                node_id: self.node.cx.name.clone(),
                max_volumes_per_node: 0,
                accessible_topology: Some(wire::Topology { segments: self.node.reporter.topology().await?.clone() }),
            })
        })
        .await
    }

    async fn node_stage_volume(
        &self,
        call: Request<wire::NodeStageVolumeRequest>,
    ) -> Reply<wire::NodeStageVolumeResponse> {
        let (caller, call) = (process_behind(&call), call.get_ref());
        reply("NodeStageVolume", &call.volume_id, async {
            let stage = Stage::new(
                &request::volume_id(&call.volume_id)?,
                request::mount_point("staging_target_path", &call.staging_target_path)?,
                request::capability(call.volume_capability.as_ref())?,
                &call.volume_context,
                Secret(call.secrets.clone()),
            )?;
            Box::pin(self.node.mounter.stager.stage(stage, caller)).await?;
            Ok(wire::NodeStageVolumeResponse {})
        })
        .await
    }

    async fn node_unstage_volume(
        &self,
        call: Request<wire::NodeUnstageVolumeRequest>,
    ) -> Reply<wire::NodeUnstageVolumeResponse> {
        let call = call.get_ref();
        reply("NodeUnstageVolume", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            let path = request::mount_point("staging_target_path", &call.staging_target_path)?;
            self.node.mounter.unmounter.unstage(MountKey::for_handle(&volume), path).await?;
            Ok(wire::NodeUnstageVolumeResponse {})
        })
        .await
    }

    async fn node_publish_volume(
        &self,
        call: Request<wire::NodePublishVolumeRequest>,
    ) -> Reply<wire::NodePublishVolumeResponse> {
        let (caller, call) = (process_behind(&call), call.get_ref());
        reply("NodePublishVolume", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            let target = request::mount_point("target_path", &call.target_path)?;
            let (publisher, secret) = (&self.node.mounter.publisher, Secret(call.secrets.clone()));
            // The PersistentVolume's options, or a claim's grant, may have changed since the pod started.
            let key = MountKey::for_handle(&volume);
            if self.is_republished && publisher.is_published(&key, &target).await? {
                Box::pin(publisher.follow_secret(&key, &secret)).await;
                return Ok(wire::NodePublishVolumeResponse {});
            }
            let capability = request::capability(call.volume_capability.as_ref())?;

            if call.staging_target_path.is_empty() {
                return Err(
                    ModelError::wrong_use(volume, "staging_target_path is empty; stage the volume first").into()
                );
            }
            let path = request::mount_point("staging_target_path", &call.staging_target_path)?;
            let staged = Stage::new(&volume, path, capability, &call.volume_context, secret)?;
            Box::pin(publisher.publish(Publish { staged, target, read_only: call.readonly }, caller)).await?;
            Ok(wire::NodePublishVolumeResponse {})
        })
        .await
    }

    async fn node_unpublish_volume(
        &self,
        call: Request<wire::NodeUnpublishVolumeRequest>,
    ) -> Reply<wire::NodeUnpublishVolumeResponse> {
        let call = call.get_ref();
        reply("NodeUnpublishVolume", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            let target = request::mount_point("target_path", &call.target_path)?;
            self.node.mounter.unmounter.unpublish(MountKey::for_handle(&volume), target).await?;
            Ok(wire::NodeUnpublishVolumeResponse {})
        })
        .await
    }

    async fn node_expand_volume(
        &self,
        call: Request<wire::NodeExpandVolumeRequest>,
    ) -> Reply<wire::NodeExpandVolumeResponse> {
        let call = call.get_ref();
        reply("NodeExpandVolume", &call.volume_id, async {
            let (volume, path) =
                (request::volume_id(&call.volume_id)?, request::any_path("volume_path", &call.volume_path)?);
            let size = expand(
                &self.node.cx,
                &self.node.mounter.ledger,
                MountKey::for_handle(&volume),
                path,
                request::size(call.capacity_range.as_ref())?,
            )
            .await?;
            Ok(wire::NodeExpandVolumeResponse { capacity_bytes: size.signed() })
        })
        .await
    }

    async fn node_get_volume_stats(
        &self,
        call: Request<wire::NodeGetVolumeStatsRequest>,
    ) -> Reply<wire::NodeGetVolumeStatsResponse> {
        let call = call.get_ref();
        reply("NodeGetVolumeStats", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            let (measured, condition) = self
                .node
                .mounter
                .stats
                .usage(MountKey::for_handle(&volume), request::any_path("volume_path", &call.volume_path)?)
                .await?;
            let usage = match measured {
                // kubelet drops a reply that has no usage, and the condition with it.
                Usage::Unknown => vec![usage(Unit::Bytes, 0, 0, 0)],
                Usage::Block { size } => vec![usage(Unit::Bytes, size.0, 0, 0)],
                Usage::Filesystem { bytes, inodes } => [(Unit::Bytes, bytes), (Unit::Inodes, inodes)]
                    .map(|(unit, count)| usage(unit, count.total, count.used, count.available))
                    .into(),
            };
            Ok(wire::NodeGetVolumeStatsResponse { usage, volume_condition: Some(reply::condition(condition)) })
        })
        .await
    }
}

/// Returns the caller's process id, if it is visible. The kernel gives 0 for a process outside Cistern's PID namespace.
fn process_behind<T>(call: &Request<T>) -> Option<i32> {
    call.extensions().get::<UdsConnectInfo>()?.peer_cred?.pid().filter(|process| *process > 0)
}

fn usage(unit: Unit, total: u64, used: u64, available: u64) -> wire::VolumeUsage {
    let [total, used, available] = [total, used, available].map(|count| Bytes(count).signed());
    wire::VolumeUsage { available, total, used, unit: unit.into() }
}

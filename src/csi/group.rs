//! The GroupController service.

use std::sync::Arc;

use tonic::{Request, Response};

use super::{
    reply::{self, Reply, reply},
    request,
    wire::{self, group_controller_server::GroupController, group_controller_service_capability as capability},
};
use crate::{
    controller::provision::{
        Provisioner,
        group::{create_group, delete_group, get_group},
    },
    model::{error::ModelError, parameters::Parameters, record::Record},
};

pub struct GroupService(pub Arc<Provisioner>);

#[tonic::async_trait]
impl GroupController for GroupService {
    async fn group_controller_get_capabilities(
        &self,
        _: Request<wire::GroupControllerGetCapabilitiesRequest>,
    ) -> Reply<wire::GroupControllerGetCapabilitiesResponse> {
        let rpc = capability::Rpc { r#type: capability::rpc::Type::CreateDeleteGetVolumeGroupSnapshot.into() };
        let capabilities = vec![wire::GroupControllerServiceCapability { r#type: Some(capability::Type::Rpc(rpc)) }];
        Ok(Response::new(wire::GroupControllerGetCapabilitiesResponse { capabilities }))
    }

    async fn create_volume_group_snapshot(
        &self,
        call: Request<wire::CreateVolumeGroupSnapshotRequest>,
    ) -> Reply<wire::CreateVolumeGroupSnapshotResponse> {
        let call = call.get_ref();
        reply("CreateVolumeGroupSnapshot", &call.name, async {
            let name = request::name(&call.name)?;
            if call.source_volume_ids.is_empty() {
                return Err(ModelError::Missing("source_volume_ids").into());
            }
            let class = Parameters::parse_for_group(&call.parameters)?;
            let members = Box::pin(create_group(&self.0, &name, &call.source_volume_ids, &class)).await?;
            Ok(wire::CreateVolumeGroupSnapshotResponse { group_snapshot: group_snapshot(&members) })
        })
        .await
    }

    async fn delete_volume_group_snapshot(
        &self,
        call: Request<wire::DeleteVolumeGroupSnapshotRequest>,
    ) -> Reply<wire::DeleteVolumeGroupSnapshotResponse> {
        let call = call.get_ref();
        reply("DeleteVolumeGroupSnapshot", &call.group_snapshot_id, async {
            let group = request::id("group_snapshot_id", &call.group_snapshot_id)?;
            delete_group(&self.0, &group, &call.snapshot_ids).await?;
            Ok(wire::DeleteVolumeGroupSnapshotResponse {})
        })
        .await
    }

    async fn get_volume_group_snapshot(
        &self,
        call: Request<wire::GetVolumeGroupSnapshotRequest>,
    ) -> Reply<wire::GetVolumeGroupSnapshotResponse> {
        let call = call.get_ref();
        reply("GetVolumeGroupSnapshot", &call.group_snapshot_id, async {
            let group = request::id("group_snapshot_id", &call.group_snapshot_id)?;
            let members = get_group(&self.0, &group, &call.snapshot_ids).await?;
            Ok(wire::GetVolumeGroupSnapshotResponse { group_snapshot: group_snapshot(&members) })
        })
        .await
    }
}

fn group_snapshot(members: &[Record]) -> Option<wire::VolumeGroupSnapshot> {
    let snapshots: Vec<wire::Snapshot> = members.iter().map(reply::snapshot).collect();
    let first = snapshots.first()?;
    Some(wire::VolumeGroupSnapshot {
        group_snapshot_id: first.group_snapshot_id.clone(),
        creation_time: first.creation_time,
        ready_to_use: snapshots.iter().all(|snapshot| snapshot.ready_to_use),
        snapshots,
    })
}

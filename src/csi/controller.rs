//! The Controller service.

use std::sync::Arc;

use tonic::{Request, Response};

use super::{
    page::Page,
    reply::{self, Reply, reply},
    request,
    wire::{self, controller_server::Controller, controller_service_capability as capability},
};
use crate::{
    controller::provision::{
        Provisioner,
        create::create_volume,
        delete::delete_volume,
        query::{capacity, get_volume, list_volumes, volume_conditions},
        request::{CreateVolume, Created},
        revise::{expand_volume, modify_volume},
        snapshot::create_snapshot,
        snapshot_lookup::{delete_snapshot, get_snapshot, list_snapshots},
    },
    model::{
        attributes::Attributes,
        error::{ModelError, Result},
        parameters::Parameters,
    },
};

pub struct ControllerService(pub Arc<Provisioner>);

#[tonic::async_trait]
impl Controller for ControllerService {
    async fn controller_get_capabilities(
        &self,
        _: Request<wire::ControllerGetCapabilitiesRequest>,
    ) -> Reply<wire::ControllerGetCapabilitiesResponse> {
        use capability::rpc::Type;
        let capabilities = [
            Type::CreateDeleteVolume,
            Type::ListVolumes,
            Type::GetVolume,
            Type::GetCapacity,
            Type::SingleNodeMultiWriter,
            Type::CreateDeleteSnapshot,
            Type::ListSnapshots,
            Type::GetSnapshot,
            Type::CloneVolume,
            Type::ExpandVolume,
            Type::ModifyVolume,
            Type::VolumeCondition,
        ]
        .map(|rpc| capability::Type::Rpc(capability::Rpc { r#type: rpc.into() }))
        .map(|kind| wire::ControllerServiceCapability { r#type: Some(kind) });
        Ok(Response::new(wire::ControllerGetCapabilitiesResponse { capabilities: capabilities.into() }))
    }

    async fn create_volume(&self, call: Request<wire::CreateVolumeRequest>) -> Reply<wire::CreateVolumeResponse> {
        let call = call.get_ref();
        reply("CreateVolume", &call.name, async {
            let (parameters, attributes) =
                (Parameters::parse(&call.parameters)?, Attributes::parse(&call.mutable_parameters)?);
            let create = CreateVolume {
                name: request::name(&call.name)?,
                capabilities: request::capabilities(&call.volume_capabilities)?,
                size: request::size(call.capacity_range.as_ref())?,
                replicas: attributes.replicas.unwrap_or(parameters.replicas()?),
                parameters,
                requirement: request::requirement(call.accessibility_requirements.as_ref()),
                source: request::source(call.volume_content_source.as_ref())?,
                limits: attributes.limits,
            };
            let Created { record, granted_handle } = Box::pin(create_volume(&self.0, create)).await?;
            let mut volume = reply::volume(&record);
            if let Some(handle) = granted_handle {
                volume.volume_id = handle;
                volume.content_source = None;
            }
            Ok(wire::CreateVolumeResponse { volume: Some(volume) })
        })
        .await
    }

    async fn delete_volume(&self, call: Request<wire::DeleteVolumeRequest>) -> Reply<wire::DeleteVolumeResponse> {
        let call = call.get_ref();
        reply("DeleteVolume", &call.volume_id, async {
            delete_volume(&*self.0.store, &request::volume_id(&call.volume_id)?).await?;
            Ok(wire::DeleteVolumeResponse {})
        })
        .await
    }

    async fn validate_volume_capabilities(
        &self,
        call: Request<wire::ValidateVolumeCapabilitiesRequest>,
    ) -> Reply<wire::ValidateVolumeCapabilitiesResponse> {
        let call = call.get_ref();
        reply("ValidateVolumeCapabilities", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            let capabilities = request::capabilities(&call.volume_capabilities)?;
            let record = get_volume(&*self.0.store, &volume).await?;
            let refusal = capabilities.iter().find_map(|capability| record.check(capability).err());
            // Only the capabilities were checked, so only they are confirmed.
            let confirmed = wire::validate_volume_capabilities_response::Confirmed {
                volume_capabilities: call.volume_capabilities.clone(),
                ..Default::default()
            };
            Ok(wire::ValidateVolumeCapabilitiesResponse {
                confirmed: refusal.is_none().then_some(confirmed),
                message: refusal.map(|refusal| refusal.to_string()).unwrap_or_default(),
            })
        })
        .await
    }

    async fn list_volumes(&self, call: Request<wire::ListVolumesRequest>) -> Reply<wire::ListVolumesResponse> {
        let call = call.get_ref();
        reply("ListVolumes", "", async {
            let page = Page::parse(call.max_entries, &call.starting_token)?;
            let (records, next_token) = page.select(list_volumes(&*self.0.store).await?);
            let health = volume_conditions(&*self.0.store);
            let status = |record| wire::list_volumes_response::VolumeStatus {
                volume_condition: Some(reply::condition(health(record))),
                ..Default::default()
            };
            let entry = |record| wire::list_volumes_response::Entry {
                volume: Some(reply::volume(record)),
                status: Some(status(record)),
            };
            Ok(wire::ListVolumesResponse { entries: records.iter().map(entry).collect(), next_token })
        })
        .await
    }

    async fn controller_get_volume(
        &self,
        call: Request<wire::ControllerGetVolumeRequest>,
    ) -> Reply<wire::ControllerGetVolumeResponse> {
        let call = call.get_ref();
        reply("ControllerGetVolume", &call.volume_id, async {
            let record = get_volume(&*self.0.store, &request::volume_id(&call.volume_id)?).await?;
            let volume_condition = Some(reply::condition(volume_conditions(&*self.0.store)(&record)));
            let status = wire::controller_get_volume_response::VolumeStatus { volume_condition, ..Default::default() };
            Ok(wire::ControllerGetVolumeResponse { volume: Some(reply::volume(&record)), status: Some(status) })
        })
        .await
    }

    async fn controller_expand_volume(
        &self,
        call: Request<wire::ControllerExpandVolumeRequest>,
    ) -> Reply<wire::ControllerExpandVolumeResponse> {
        let call = call.get_ref();
        reply("ControllerExpandVolume", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            let size = request::size(Some(call.capacity_range.as_ref().ok_or(ModelError::Missing("capacity_range"))?))?;
            let record = Box::pin(expand_volume(&self.0, &volume, size)).await?;
            // Asked for even on a replay: only the node knows whether the filesystem has followed.
            let node_expansion_required = record.is_pinned();
            Ok(wire::ControllerExpandVolumeResponse { capacity_bytes: record.size().signed(), node_expansion_required })
        })
        .await
    }

    async fn controller_modify_volume(
        &self,
        call: Request<wire::ControllerModifyVolumeRequest>,
    ) -> Reply<wire::ControllerModifyVolumeResponse> {
        let call = call.get_ref();
        reply("ControllerModifyVolume", &call.volume_id, async {
            let volume = request::volume_id(&call.volume_id)?;
            Box::pin(modify_volume(&self.0, &volume, Attributes::parse(&call.mutable_parameters)?)).await?;
            Ok(wire::ControllerModifyVolumeResponse {})
        })
        .await
    }

    async fn create_snapshot(&self, call: Request<wire::CreateSnapshotRequest>) -> Reply<wire::CreateSnapshotResponse> {
        let call = call.get_ref();
        reply("CreateSnapshot", &call.name, async {
            let (name, source) = (request::name(&call.name)?, request::id("source_volume_id", &call.source_volume_id)?);
            let class = Parameters::parse_for_snapshot(&call.parameters)?;
            let record = Box::pin(create_snapshot(&self.0, &name, &source, &class)).await?;
            Ok(wire::CreateSnapshotResponse { snapshot: Some(reply::snapshot(&record)) })
        })
        .await
    }

    async fn delete_snapshot(&self, call: Request<wire::DeleteSnapshotRequest>) -> Reply<wire::DeleteSnapshotResponse> {
        let call = call.get_ref();
        reply("DeleteSnapshot", &call.snapshot_id, async {
            delete_snapshot(&self.0, &request::id("snapshot_id", &call.snapshot_id)?).await?;
            Ok(wire::DeleteSnapshotResponse {})
        })
        .await
    }

    async fn get_snapshot(&self, call: Request<wire::GetSnapshotRequest>) -> Reply<wire::GetSnapshotResponse> {
        let call = call.get_ref();
        reply("GetSnapshot", &call.snapshot_id, async {
            let record = get_snapshot(&self.0, &request::id("snapshot_id", &call.snapshot_id)?).await?;
            Ok(wire::GetSnapshotResponse { snapshot: Some(reply::snapshot(&record)) })
        })
        .await
    }

    async fn list_snapshots(&self, call: Request<wire::ListSnapshotsRequest>) -> Reply<wire::ListSnapshotsResponse> {
        let call = call.get_ref();
        reply("ListSnapshots", &call.snapshot_id, async {
            let page = Page::parse(call.max_entries, &call.starting_token)?;
            let (records, next_token) =
                page.select(list_snapshots(&self.0, &call.snapshot_id, &call.source_volume_id).await?);
            let entry = |record| wire::list_snapshots_response::Entry { snapshot: Some(reply::snapshot(record)) };
            Ok(wire::ListSnapshotsResponse { entries: records.iter().map(entry).collect(), next_token })
        })
        .await
    }

    async fn get_capacity(&self, call: Request<wire::GetCapacityRequest>) -> Reply<wire::GetCapacityResponse> {
        let call = call.get_ref();
        reply("GetCapacity", "", async {
            // The provisioner may send a capability with no access mode, which constrains nothing.
            let constraining = call
                .volume_capabilities
                .iter()
                .filter(|capability| capability.access_mode.is_some_and(|access| access.mode != 0));
            let capabilities = constraining.map(Some).map(request::capability).collect::<Result<Vec<_>>>()?;
            let place = call.accessible_topology.clone().unwrap_or_default().segments;
            let capacity = capacity(&*self.0.store, &Parameters::parse(&call.parameters)?, &capabilities, &place)?;
            Ok(wire::GetCapacityResponse {
                available_capacity: capacity.available.signed(),
                maximum_volume_size: Some(capacity.largest_volume.signed()),
                minimum_volume_size: None,
            })
        })
        .await
    }
}

//! The Identity service.

use tonic::{Request, Response};

use super::{
    reply::Reply,
    wire::{self, identity_server::Identity, plugin_capability as capability},
};
use crate::model::DRIVER_NAME;

pub struct IdentityService;

#[tonic::async_trait]
impl Identity for IdentityService {
    async fn get_plugin_info(&self, _: Request<wire::GetPluginInfoRequest>) -> Reply<wire::GetPluginInfoResponse> {
        Ok(Response::new(wire::GetPluginInfoResponse {
            name: DRIVER_NAME.into(),
            vendor_version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        }))
    }

    /// The capabilities describe the driver as a whole, so every role gives the same answer.
    async fn get_plugin_capabilities(
        &self,
        _: Request<wire::GetPluginCapabilitiesRequest>,
    ) -> Reply<wire::GetPluginCapabilitiesResponse> {
        use capability::service::Type;
        let services = [
            Type::ControllerService,
            Type::GroupControllerService,
            Type::VolumeAccessibilityConstraints,
            Type::SnapshotMetadataService,
        ]
        .map(|service| capability::Type::Service(capability::Service { r#type: service.into() }));
        let online = capability::VolumeExpansion { r#type: capability::volume_expansion::Type::Online.into() };
        let kinds = services.into_iter().chain([capability::Type::VolumeExpansion(online)]);
        let capabilities = kinds.map(|kind| wire::PluginCapability { r#type: Some(kind) }).collect();
        Ok(Response::new(wire::GetPluginCapabilitiesResponse { capabilities }))
    }

    /// Always answers "ready", since the socket opens only once the role is ready.
    async fn probe(&self, _: Request<wire::ProbeRequest>) -> Reply<wire::ProbeResponse> {
        Ok(Response::new(wire::ProbeResponse { ready: Some(true) }))
    }
}

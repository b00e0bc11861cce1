//! Registers the node with kubelet, which is the job of node-driver-registrar elsewhere.

use std::path::Path;

use tonic::{Request, Response, transport::Server};

use super::{
    Socket,
    reply::Reply,
    wire::registration::{
        InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
        registration_server::{Registration, RegistrationServer},
    },
};
use crate::{
    model::{DRIVER_NAME, error::Result},
    work::Tasks,
};

/// `endpoint` must be the CSI socket's path as the host sees it. Removing the socket at shutdown deregisters.
pub async fn register_with_kubelet(tasks: &Tasks, directory: &Path, endpoint: &Path) -> Result<()> {
    // kubelet sends the socket's escaped path as `:authority`. h2 rejects `%` in a host, but not before an `@`.
    let socket = Socket::bind(directory.join(format!("{DRIVER_NAME}@reg.sock"))).await?;
    let service = RegistrationServer::new(Registrar { endpoint: endpoint.display().to_string() });
    tasks.background(async move {
        if let Err(error) = Server::builder().add_service(service).serve_with_incoming(socket).await {
            tracing::error!("the registration socket failed: {error}");
        }
    });
    Ok(())
}

struct Registrar {
    endpoint: String,
}

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Reply<PluginInfo> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".into(),
            name: DRIVER_NAME.into(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(&self, call: Request<RegistrationStatus>) -> Reply<RegistrationStatusResponse> {
        let RegistrationStatus { plugin_registered, error } = call.into_inner();
        if plugin_registered {
            tracing::info!("registered with kubelet");
        } else {
            tracing::error!("kubelet refused the registration and will retry: {error}");
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

//! Registers the node with kubelet, which is the job of node-driver-registrar elsewhere.

use std::{path::Path, time::Duration};

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, transport::Server};

use super::{
    reply::Reply,
    server::Socket,
    wire::registration::{
        InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
        registration_server::{Registration, RegistrationServer},
    },
};
use crate::{host::error::Result, model::DRIVER_NAME, work::tasks::Tasks};

const RETRY_DELAY: Duration = Duration::from_secs(3);

/// Serves a registration socket in `directory`. `endpoint` must be the CSI socket's path as the host sees it. Removing
/// the registration socket at shutdown deregisters the driver.
pub async fn register_with_kubelet(tasks: &Tasks, directory: &Path, endpoint: &Path) -> Result<()> {
    // kubelet sends the socket's escaped path as `:authority`. h2 rejects `%` in a host, but not before an `@`.
    let path = directory.join(format!("{DRIVER_NAME}@reg.sock"));
    let endpoint = endpoint.display().to_string();
    let mut socket = Ok(Socket::bind(path.clone()).await?);
    // kubelet tries each socket once, so a refusal, as when the API server is away, takes a new socket.
    tasks.background(async move {
        loop {
            match socket {
                Ok(socket) => serve_until_refused(socket, endpoint.clone()).await,
                Err(error) => tracing::error!("cannot register with kubelet: {error}"),
            }
            tokio::time::sleep(RETRY_DELAY).await;
            socket = Socket::bind(path.clone()).await;
        }
    });
    Ok(())
}

async fn serve_until_refused(socket: Socket, endpoint: String) {
    let refused = CancellationToken::new();
    let service = RegistrationServer::new(Registrar { endpoint, refused: refused.clone() });
    let server = Server::builder().add_service(service);
    if let Err(error) = server.serve_with_incoming_shutdown(socket, refused.cancelled()).await {
        tracing::error!("the registration socket failed: {error}");
    }
}

struct Registrar {
    endpoint: String,
    refused: CancellationToken,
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
            tracing::error!("kubelet refused the registration, which will be offered again: {error}");
            self.refused.cancel();
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

//! Staging a share. Its address can have gone to another share's Service, so the server must give its name.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::ledger::Entry;
use crate::{
    host::{error::HostError, nfs_call},
    model::{error::ModelError, id::VolumeId, mount_options::MountOptions, nfs::Server, share},
    node::{
        Node,
        error::{NodeError, Result},
    },
};

/// A share's first pod arrives together with its server.
const PATIENCE: Duration = Duration::from_secs(40);

impl Node {
    pub(super) async fn stage_claimed_share(
        self: &Arc<Self>,
        id: &VolumeId,
        entry: &Entry,
        options: MountOptions,
    ) -> Result<()> {
        let address = self.record_to_stage(id).await?.status.address;
        let address = address.ok_or_else(|| no_server(&id.to_string(), "it has no address yet"))?;
        self.stage_share(&id.to_string(), &share::server_name(id), address, entry, &share::for_server(options)).await
    }

    /// `key` is the share's label, and `name` its server's name.
    pub(super) async fn stage_share(
        self: &Arc<Self>,
        key: &str,
        name: &str,
        address: IpAddr,
        entry: &Entry,
        options: &MountOptions,
    ) -> Result<()> {
        let source = format!("{}:/", Server::parse(&address.to_string())?);
        let confirm = async || match await_name((address, share::NFS_PORT).into()).await {
            Ok(found) if found == name => Ok(()),
            Ok(_) => Err(no_server(key, &format!("another server answers at its address, {address}"))),
            Err(error) => Err(no_server(key, &format!("{address} does not answer: {error}"))),
        };
        // Before, so that a crash leaves no stranger mounted; and after, since the mount makes its own connection.
        confirm().await?;
        self.stage_nfs(&source, entry, options, None).await.map_err(|error| match error {
            NodeError::Host(HostError::MountRefused { .. }) | NodeError::Host(HostError::Timeout { .. }) => {
                no_server(key, &error.to_string())
            }
            other => other,
        })?;
        confirm().await
    }
}

async fn await_name(server: SocketAddr) -> std::io::Result<String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match nfs_call::server_name(server).await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_secs(1)).await,
            answer => return answer,
        }
    }
}

fn no_server(key: &str, why: &str) -> NodeError {
    let hint = format!("kubectl get pods,services -A -l {}={key}", share::LABEL);
    ModelError::Waiting(format!("the server of this share ({why}); see the claim's events, and `{hint}`")).into()
}

//! The unix socket, and the gRPC server on it.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net,
    },
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::net::{UnixListener, UnixStream};
use tonic::transport::Server;

use super::{
    controller::ControllerService,
    group::GroupService,
    identity::IdentityService,
    inventory::InventoryService,
    metadata::MetadataService,
    node::NodeService,
    wire::{
        controller_server::ControllerServer, group_controller_server::GroupControllerServer,
        identity_server::IdentityServer, inventory::inventory_server::InventoryServer, node_server::NodeServer,
        snapshot_metadata_server::SnapshotMetadataServer,
    },
};
use crate::{
    controller::{changed_blocks::ChangeTracker, provision::Provisioner},
    host::error::{IoContext, Result, if_exists},
    node::Node,
    work::tasks::blocking,
};

/// A listening socket that only its owner may use. Dropping it removes its file.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub async fn bind(path: PathBuf) -> Result<Self> {
        blocking(move || {
            let listener = listen(&path).doing(format_args!("listen on {}", path.display()))?;
            Ok(Self { listener, path })
        })
        .await
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    match if_exists(path.symlink_metadata())? {
        None => path.parent().map_or(Ok(()), fs::create_dir_all)?,
        Some(file) if !file.file_type().is_socket() => return Err(io::Error::other("it exists and is not a socket")),
        Some(_) if net::UnixStream::connect(path).is_ok() => {
            return Err(io::Error::other("another process is serving there"));
        }
        Some(_) => fs::remove_file(path)?,
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

impl futures::Stream for Socket {
    type Item = io::Result<UnixStream>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.listener.poll_accept(context).map(|accepted| Some(accepted.map(|(stream, _)| stream)))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// What a role serves, besides Identity.
#[derive(Default)]
pub struct Services {
    pub provisioner: Option<Arc<Provisioner>>,
    pub tracker: Option<ChangeTracker>,
    pub node: Option<Arc<Node>>,
    /// Whether kubelet repeats NodePublishVolume for running pods.
    pub is_republished: bool,
}

/// Serves until `stop`, and then until the calls in progress have been answered.
pub async fn serve(
    socket: Socket,
    Services { provisioner, tracker, node, is_republished }: Services,
    stop: impl Future<Output = ()>,
) -> Result<(), tonic::transport::Error> {
    let inventory = node.clone().filter(|_| provisioner.is_some()).map(InventoryService).map(InventoryServer::new);
    Server::builder()
        .add_optional_service(inventory)
        .add_service(IdentityServer::new(IdentityService))
        .add_optional_service(provisioner.clone().map(GroupService).map(GroupControllerServer::new))
        .add_optional_service(provisioner.map(ControllerService).map(ControllerServer::new))
        .add_optional_service(tracker.map(MetadataService).map(SnapshotMetadataServer::new))
        .add_optional_service(node.map(|node| NodeService { node, is_republished }).map(NodeServer::new))
        .serve_with_incoming_shutdown(socket, stop)
        .await
}

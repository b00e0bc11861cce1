//! Stages NFS volumes: directories on an export, and shares through their servers.

use std::{
    fs::{self, Permissions},
    net::{IpAddr, SocketAddr},
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    flush::Flusher,
    ledger::{Entry, Ledger},
    points,
    probes::Probes,
};
use crate::{
    host::{
        error::{HostError, IoContext},
        mount_table::{Mount, MountTable},
        nfs_call,
    },
    model::{error::ModelError, mount_options::MountOptions, nfs::Server, record::Record, share},
    node::error::{NodeError, Result},
    storage::mount::mount_nfs,
    work::tasks::{blocking, blocking_with},
};

/// How long to wait for a share's server, which starts together with the share's first pod.
const SERVER_START_TIMEOUT: Duration = Duration::from_secs(40);

pub(super) struct NfsMounter {
    pub ledger: Arc<Ledger>,
    pub probes: Arc<Probes>,
    pub flusher: Arc<Flusher>,
}

impl NfsMounter {
    /// Mounts `source` as `entry` says, and gives its root `mode`, if there is one.
    pub async fn stage(&self, source: &str, entry: &Entry, options: &MountOptions, mode: Option<u32>) -> Result<()> {
        let noted = entry.clone();
        blocking_with(&self.ledger, move |ledger| {
            points::create_directory(&noted.path).and_then(|()| ledger.record(noted))
        })
        .await?;
        mount_nfs(source, &entry.path, options).await?;
        self.flusher.keep_root_open(&entry.volume, &entry.path).await;
        let Some(mode) = mode.filter(|_| !options.read_only()) else { return Ok(()) };
        let path = entry.path.clone();
        let Some(mount) = blocking(move || MountTable::read().map(|table| table.at(&path).cloned())).await? else {
            return Ok(());
        };
        let apply = move |mount: &Mount| {
            // A server that squashes root refuses even a change to the same mode.
            if fs::metadata(&mount.point).is_ok_and(|root| root.permissions().mode() & 0o7777 == mode) {
                return Ok(());
            }
            fs::set_permissions(&mount.point, Permissions::from_mode(mode)).doing("apply mountPermissions")
        };
        self.probes.run(mount, apply).await
    }

    /// Mounts the share of a ReadWriteMany claim, at the address in its record.
    pub async fn stage_claimed_share(&self, record: &Record, entry: &Entry, options: MountOptions) -> Result<()> {
        let key = record.id().to_string();
        let address = record.status.address.ok_or_else(|| no_server(&key, "it has no address yet"))?;
        self.stage_share(&key, &share::server_name(record.id()), address, entry, &share::for_server(options)).await
    }

    /// Mounts a share from its server. `key` is the share's label. The address can have gone to another share's
    /// Service, so the server must give its `name`.
    pub async fn stage_share(
        &self,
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
        // Confirmed before the mount, so that a crash leaves no other server mounted; and after, since the mount makes
        // its own connection.
        confirm().await?;
        self.stage(&source, entry, options, None).await.map_err(|error| match error {
            NodeError::Host(HostError::MountRefused { .. } | HostError::Timeout { .. }) => {
                no_server(key, &error.to_string())
            }
            other => other,
        })?;
        confirm().await
    }
}

async fn await_name(server: SocketAddr) -> std::io::Result<String> {
    let deadline = Instant::now() + SERVER_START_TIMEOUT;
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

//! Holds the claim of another namespace to what it has been granted, at every new mount.

use super::Stage;
use crate::{
    model::{
        capability::Access,
        error::{Error, Result},
        grant::{Grant, Right},
        mount_options::MountOptions,
        record::Storage,
        share,
    },
    node::Node,
};

impl Node {
    /// It leaves other requests alone, and reads nothing for them.
    pub(super) async fn hold_to_grant(&self, request: &mut Stage) -> Result<()> {
        let Some((id, claim)) = Grant::parse_handle(&request.volume) else { return Ok(()) };
        let record = self.record_to_stage(&id).await?;
        let Access::Mount { options, .. } = &mut request.capability.access else {
            return Err(Error::wrong_use(id, "it is shared over NFS, and cannot be a block device"));
        };
        *options = share::client_options(std::mem::take(options));
        if let Storage::Nfs(directory) = &record.spec.storage {
            // How to reach the export is for the owner's class to say.
            let own = options.clone().only(|name| ["ro", "context"].contains(&name));
            *options =
                own.iter().fold(directory.mount_options.clone().without(&["context"]), MountOptions::with_default);
        }
        match record.grant(claim).map_or(Right::Withdrawn, |grant| grant.right) {
            Right::Withdrawn => {
                return Err(Error::wrong_use(id, "it is no longer shared with this claim; see the claim's events"));
            }
            Right::ReadOnly => request.capability.read_only = true,
            Right::ReadWrite => {}
        }
        Ok(())
    }
}

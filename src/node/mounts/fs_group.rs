//! Applies a pod's `fsGroup` to a staged filesystem, and decides how much of it changes.

use std::{io, path::Path};

use super::Stage;
use crate::{
    host::{
        dir::Dir,
        error::IoContext,
        mount_table::Mount,
        ownership::{self, OnRefusal},
    },
    model::{
        capability::Sharing,
        id::{Kind, VolumeId},
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    work::tasks::blocking,
};

impl Node {
    pub(super) async fn apply_fs_group(&self, request: &Stage, staged: Mount, group: u32) -> Result<()> {
        let doing = format!("give group {group} access to the volume");
        if !staged.is_nfs() {
            let grant = move || ownership::grant_tree(&Dir::open(&staged.point)?, group, OnRefusal::PassOver);
            return blocking(move || grant().doing(doing)).await.map_err(NodeError::from);
        }
        if self.is_private_nfs_tree(request).await? {
            let (point, doing) = (staged.point.clone(), doing.clone());
            // A walk may take long, so it gets no probe's deadline.
            if blocking(move || grant_exported_tree(&point, group).doing(doing)).await? {
                return Ok(());
            }
        }
        self.probes
            .run(staged, move |staged| grant_exported_root(staged, group).doing(doing).map_err(NodeError::from))
            .await
    }

    /// Whether the tree is Cistern's own and for one node. Any other may be in use under its present owners.
    async fn is_private_nfs_tree(&self, request: &Stage) -> Result<bool> {
        match VolumeId::parse(&request.volume) {
            Some(id) if id.key().kind == Kind::Nfs && request.capability.sharing != Sharing::ManyNodes => {
                Ok(self.store.find(&id).await?.is_some_and(|record| record.is_managed()))
            }
            _ => Ok(false),
        }
    }
}

/// False if the server refuses a change, as one that squashes root does, or shows another filesystem in the tree.
fn grant_exported_tree(point: &Path, group: u32) -> io::Result<bool> {
    match Dir::open(point).and_then(|root| ownership::grant_tree(&root, group, OnRefusal::Stop)) {
        Err(error) if ownership::is_refusal(&error) || error.kind() == io::ErrorKind::CrossesDevices => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn grant_exported_root(staged: &Mount, group: u32) -> io::Result<()> {
    match Dir::open(&staged.point).and_then(|root| ownership::grant(root.file(), group)) {
        Err(error) if ownership::is_refusal(&error) => {
            tracing::warn!(export = %staged.source.display(), "the server does not let fsGroup be applied: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}

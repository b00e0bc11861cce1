//! Applies a pod's `fsGroup` to a staged filesystem, and decides how much of it changes.

use std::{io, path::Path};

use super::{probes::Probes, request::Stage};
use crate::{
    host::{
        dir::Dir,
        error::IoContext,
        mount_table::Mount,
        ownership::{self, OnRefusal},
    },
    model::{capability::Sharing, id::Kind},
    node::error::Result,
    store::Store,
    work::tasks::blocking,
};

pub(super) async fn apply_fs_group(
    store: &dyn Store,
    probes: &Probes,
    request: &Stage,
    staged: Mount,
    group: u32,
) -> Result<()> {
    let doing = format!("give group {group} access to the volume");
    if !staged.is_nfs() {
        let grant = move || ownership::grant_tree(&Dir::open(&staged.point)?, group, OnRefusal::PassOver);
        return Ok(blocking(move || grant().doing(doing)).await?);
    }
    if is_private_nfs_tree(store, request).await? {
        let (point, doing) = (staged.point.clone(), doing.clone());
        // A walk may take long, so it gets no probe's deadline.
        if blocking(move || grant_exported_tree(&point, group).doing(doing)).await? {
            return Ok(());
        }
    }
    probes.run(staged, move |staged| grant_exported_root(staged, group).doing(doing)).await
}

/// Whether the tree is Cistern's own and for one node. Any other may be in use under its present owners.
async fn is_private_nfs_tree(store: &dyn Store, request: &Stage) -> Result<bool> {
    let is_for_one_node = request.capability.sharing != Sharing::ManyNodes;
    match request.volume.own_id().filter(|id| id.key().kind == Kind::Nfs && is_for_one_node) {
        // Whether a volume is managed never changes, so the cache is good enough.
        Some(id) if let Some(record) = store.cache().find(id) => Ok(record.is_managed()),
        Some(id) => Ok(store.find(id).await?.is_some_and(|record| record.is_managed())),
        None => Ok(false),
    }
}

/// Gives `group` access to the whole tree. Returns false if the server refuses a change, as one that squashes root
/// does, or shows another filesystem in the tree.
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

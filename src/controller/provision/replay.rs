//! Checks that a repeated CreateVolume asks for the volume that the first call made.

use super::{
    request::{CreateVolume, Source},
    scheduling::{is_in_pool, topology_of},
};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        backup::id::record_id_in,
        error::ModelError,
        record::{Record, placement::Storage},
        resolve::VolumeConfig,
    },
    store::nodes::Nodes,
};

/// Fails with `Exists`, naming the difference, unless the record satisfies the request.
pub(super) fn check_same(nodes: &Nodes, record: &Record, request: &CreateVolume, config: &VolumeConfig) -> Result<()> {
    let wanted = &config.storage;
    if record.id().is_share() != config.is_share {
        return Err(exists(request, "other access modes"));
    }
    if record.encryption().is_some() && !config.settings.is_encrypted() {
        return Err(exists(request, "encryption"));
    }
    let source = request.source.as_ref().map(|(Source::Volume(id) | Source::Snapshot(id))| record_id_in(id));
    if source != record.identity.source.clone().map(Some) {
        return Err(exists(request, "another source"));
    }
    let (Storage::Local { pool, content }, Storage::Local { pool: asked_for, content: made }) =
        (wanted, &record.placement.storage)
    else {
        return if *wanted == record.placement.storage { Ok(()) } else { Err(exists(request, "other parameters")) };
    };
    let serves = config.capabilities.iter().all(|capability| capability.check_local(*made).is_ok());
    if !serves || source.is_none() && content != made {
        return Err(exists(request, &format!("{made} on it")));
    }
    let follows_source = source.is_some() && pool.is_none();
    if pool != asked_for && pool.as_deref().is_none_or(|pool| !is_in_pool(nodes, record, pool)) && !follows_source {
        return Err(exists(request, "its storage in another pool"));
    }
    if record.replication().is_none() && !request.requirement.allows(&topology_of(nodes, &record.placement.node)) {
        return Err(exists(request, &format!("its storage on node {}", record.placement.node)));
    }
    Ok(())
}

pub(super) fn exists(request: &CreateVolume, difference: &str) -> ControllerError {
    ModelError::Exists { what: format!("volume {}", request.name), difference: difference.into() }.into()
}

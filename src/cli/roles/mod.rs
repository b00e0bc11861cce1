//! Puts the parts together for each process that keeps running: the controller, the node, standalone and the webhook.
//! A role's CSI socket opens only after its `start` has returned.

pub mod controller;
mod metrics;
pub mod node;
pub mod standalone;
pub mod webhook;

use std::{path::PathBuf, sync::Arc};

use super::state_dir::StateDir;
use crate::{controller::uninstall::Uninstall, csi::server::Services, metrics::Metrics};

/// A role that is ready to serve.
pub struct Role {
    pub endpoint: PathBuf,
    pub services: Services,
    pub metrics: Arc<Metrics>,
    pub registration_dir: Option<PathBuf>,
    pub uninstall: Option<Uninstall>,
    /// Holds the state directory's lock for as long as the role is served.
    pub state: StateDir,
}

//! Keeps Ganesha's configuration in step with the permitted clients and the mounted snapshots. These functions block.

use std::fs;

use super::{
    config, handles,
    layout::Layout,
    options::ServerOptions,
    recovery::Recovery,
    snapshots::{self, Snapshot},
};
use crate::{
    host::{
        dir::{Dir, path_of},
        error::IoContext,
    },
    kube::error::ApiError,
    model::share_clients::Clients,
    pods::error::Result,
};

/// What Ganesha has been told to serve.
pub struct Exports {
    options: ServerOptions,
    /// Declared before `layout`, so that the last save, on drop, is made under the layout's lock.
    recovery: Recovery,
    layout: Layout,
    snapshots: Vec<Snapshot>,
    /// The text of the configuration file.
    written: String,
}

impl Exports {
    /// Locks the volume, sets it up if it is new, and writes the first configuration.
    pub fn open(mut options: ServerOptions) -> Result<Self> {
        let layout = Layout::open(&options.volume, &options.name, options.adopt, options.mode)?;
        if options.snapshots.is_some()
            && let Err(error) = layout.make_snapshot_directory()
        {
            tracing::warn!("no snapshots are shown, since .snapshot cannot be used: {error}");
            options.snapshots = None;
        }
        let format1 = layout.format1_recovery.as_deref();
        let recovery = Dir::open(&path_of(layout.home.file()))
            .and_then(|home| Recovery::open(home, &options.name, config::RECOVERY_DIRECTORY.into(), format1))
            .doing("read the list of clients that may reclaim locks")?;
        let mut exports = Self { options, recovery, layout, snapshots: Vec::new(), written: String::new() };
        // The first save allocates the recovery file, before any client can fill the volume.
        exports.refresh()?;
        Ok(exports)
    }

    /// Saves the clients that may reclaim locks, rewrites the configuration, and returns whether that has changed.
    pub fn refresh(&mut self) -> Result<bool> {
        if let Err(error) = self.recovery.save() {
            tracing::warn!("new clients would lose their locks at a restart: {error}");
        }
        let ServerOptions { name, volume, clients, policy, snapshots, .. } = &self.options;
        let clients = fs::read_to_string(clients).doing(format_args!("read {}", clients.display()))?;
        let clients = Clients::parse(&clients).map_err(|error| ApiError::unreadable("the list of clients", error))?;
        let rules = clients.rules(policy.as_deref());
        let mut text = config::render(name, &self.layout.data, &rules);
        if let Some(directory) = snapshots {
            // The share itself is served whatever becomes of its snapshots.
            match snapshots::list(directory, &self.snapshots) {
                Ok(listed) => self.snapshots = listed,
                Err(error) => tracing::warn!("cannot list the snapshots: {error}"),
            }
            text += &config::render_snapshots(&self.snapshots, &rules);
        }
        if text == self.written {
            return Ok(false);
        }
        handles::pin(volume, name, self.layout.format1_recovery.is_some(), &self.snapshots)
            .doing("give the filesystems lasting ids")?;
        let draft = config::file().with_extension("draft");
        fs::write(&draft, &text)
            .and_then(|()| fs::rename(draft, config::file()))
            .doing("write Ganesha's configuration")?;
        self.written = text;
        Ok(true)
    }
}

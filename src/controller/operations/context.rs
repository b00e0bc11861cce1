//! What all operations need.

use std::sync::Arc;

use kube::Client;

use crate::{controller::provision::Provisioner, store::Store, work::locks::Locks};

pub struct Context {
    pub client: Client,
    pub provisioner: Arc<Provisioner>,
    /// The namespace that Cistern is installed in.
    pub home: String,
    /// One for each claim that is being moved, since any of a group's Moves carries out all of them.
    pub claims: Locks,
}

impl Context {
    pub fn store(&self) -> &dyn Store {
        &*self.provisioner.store
    }
}

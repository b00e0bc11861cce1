//! What the scenarios share.

pub mod api;
pub mod backups;
pub mod cistern;
pub mod command;
pub mod examples;
pub mod lab;
pub mod leaks;
mod namespace;
pub mod objects;
mod pod;
pub mod postgres;
mod scenario;
pub mod share_access;
pub mod shares;
mod wait;

pub use lab::{NODE_1, NODE_2};
pub use namespace::Namespace;
pub use pod::{Pod, Writer};
pub use scenario::Scenario;
pub use wait::{wait_for, wait_for_eq, wait_for_ok, wait_for_output};

/// The storage classes of `tests/lab/values.yaml`, one for each back end.
pub const CLASSES: [&str; 5] = ["thick", "thin", "file", "nfs3", "nfs4"];

pub fn sorted(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    items.sort();
    items
}

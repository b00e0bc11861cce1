//! The finalizers that Cistern puts on its own custom resources.

/// On every record, so that deleting the object by hand cannot orphan its storage.
pub const RECORD_FINALIZER: &str = "cistern.dev/storage";
/// On a `NodePools` under `--node-finalize`, until the volumes of its deleted Node have been retired.
pub const NODE_FINALIZER: &str = "cistern.dev/node-finalize";

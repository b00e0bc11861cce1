//! How an attempt to make a volume ends.

use crate::node::error::NodeError;

pub(super) enum Outcome {
    Made,
    /// The volume cannot be made, and whatever exists of it holds nobody's data.
    Refused(NodeError),
    /// The record, or the rest of its group, is being changed. Nothing is reported, and the record is read again soon.
    Later,
}

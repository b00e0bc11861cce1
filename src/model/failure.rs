//! What a failure means to a caller, whichever layer it comes from. `csi/reply.rs` turns that into a gRPC code.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the error means to the caller. Busy and Unavailable mean that work may still be under way. Every other reason
/// means that nothing was left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    Invalid,
    NotFound,
    AlreadyExists,
    OutOfRange,
    Exhausted,
    Refused,
    Busy,
    Unavailable,
    Internal,
}

/// A failure's reason and message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
}

/// Implemented by the error type of each layer. Messages end up in `kubectl describe`, so each names its cause and,
/// after a semicolon, the fix if there is one.
pub trait Failure: Display {
    fn reason(&self) -> Reason;

    /// Whether the failure means only "not now", and says nothing about whether the work can ever succeed.
    fn is_transient(&self) -> bool {
        false
    }

    /// Whether a conditional write lost a race. Conflicts are routine: the work reads again, and nothing is reported.
    fn is_conflict(&self) -> bool {
        false
    }

    fn fault(&self) -> Fault {
        Fault { reason: self.reason(), message: self.to_string() }
    }
}

impl<E: Failure> From<E> for Fault {
    fn from(error: E) -> Self {
        error.fault()
    }
}

//! What a failure means to a caller, whichever layer it comes from. `csi/reply.rs` turns that into a gRPC code.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What an error means to the caller. `Busy` and `Unavailable` say that work may still be under way;
/// every other reason promises that nothing was left behind.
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

/// A failure in the form that a record stores, and that crosses the network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
}

/// Implemented by the error type of each layer. Messages end up in `kubectl describe`, so each names its cause and,
/// after a semicolon, the fix if there is one.
pub trait Failure: Display {
    fn reason(&self) -> Reason;

    /// Whether the failure says only "not now", and nothing about whether the work can ever succeed.
    fn is_transient(&self) -> bool {
        false
    }

    /// Whether a conditional write lost a race. That is routine: the work reads again, and nothing is reported.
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

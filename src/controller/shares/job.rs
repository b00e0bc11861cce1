//! The keys of the shares' work queue.

use std::fmt;

use crate::model::share_key::ShareKey;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Job {
    /// The list of clients, which all shares have in common.
    Access,
    Share(ShareKey),
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Access => f.write_str("the clients of shares"),
            Self::Share(key) => key.fmt(f),
        }
    }
}

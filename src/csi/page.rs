//! Paging of the list calls. The token is the last id given out, so it stays valid while volumes are created and
//! deleted.

use crate::model::{
    error::{ModelError, Result},
    failure::{Fault, Reason},
    id::VolumeId,
    record::Record,
};

pub struct Page {
    after: Option<VolumeId>,
    length: usize,
}

impl Page {
    pub fn parse(max_entries: i32, token: &str) -> Result<Self, Fault> {
        let length =
            usize::try_from(max_entries).map_err(|_| ModelError::invalid("max_entries", "it cannot be negative"))?;
        let after = (!token.is_empty()).then(|| VolumeId::parse(token).ok_or_else(bad_token)).transpose()?;
        Ok(Self { after, length: if length == 0 { usize::MAX } else { length } })
    }

    /// Returns this page of `records`, which must be in order of id, and the token for the next page.
    pub fn select(&self, mut records: Vec<Record>) -> (Vec<Record>, String) {
        records.retain(|record| Some(record.id()) > self.after.as_ref());
        let more = records.len() > self.length;
        records.truncate(self.length);
        let token = records.last().filter(|_| more).map(|last| last.id().to_string());
        (records, token.unwrap_or_default())
    }
}

/// CSI requires `ABORTED` for an invalid starting token.
fn bad_token() -> Fault {
    let message = "the starting token is not one that Cistern gave out; start the listing again".into();
    Fault { reason: Reason::Busy, message }
}

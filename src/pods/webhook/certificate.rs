//! The webhook's certificates. There are three, all trusted: the last one, the one in use, and the next.
//! Replicas and the API server can then each learn of a rotation late, and no request fails.

use std::time::Duration;

use rcgen::{CertificateParams, KeyPair};
use serde::{Deserialize, Serialize};

use crate::model::error::{ModelError, Result};

const DAY: i64 = 86_400;
const ROTATION_PERIOD: i64 = 90 * DAY;
/// A certificate is trusted for one period before it serves for another. The rest allows for a webhook that was down.
const VALIDITY: i64 = 4 * ROTATION_PERIOD;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificates {
    host: String,
    /// The certificate that was served before `current`. All certificates and keys are in PEM.
    last: String,
    pub current: Pair,
    next: Pair,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    /// In seconds since 1970.
    made_at: i64,
}

impl Certificates {
    /// The key in the Secret. The digit is the version of the format.
    pub const KEY: &str = "certificates1.json";

    /// Returns `stored`, rotated if that is due, or new certificates if `stored` is absent, too old or for
    /// another host.
    pub fn renew(stored: Option<Self>, host: &str, now: i64) -> Result<Self> {
        let (host, new) = (host.to_owned(), || Pair::new(host, now));
        // A certificate that was made while the clock was ahead is not valid yet.
        match stored.filter(|stored| stored.host == host && stored.next.made_at <= now + DAY) {
            Some(stored) if now - stored.next.made_at < ROTATION_PERIOD => Ok(stored),
            Some(Self { current, next, .. }) if now - next.made_at < VALIDITY - ROTATION_PERIOD => {
                Ok(Self { host, last: current.certificate, current: next, next: new()? })
            }
            _ => Ok(Self { host, last: String::new(), current: new()?, next: new()? }),
        }
    }

    /// Returns the CA bundle for the API server.
    pub fn bundle(&self) -> String {
        [&self.last, &self.current.certificate, &self.next.certificate].map(String::as_str).concat()
    }
}

impl Pair {
    fn new(host: &str, now: i64) -> Result<Self> {
        let make = || {
            let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([host.into()])?);
            let at = |seconds: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.unsigned_abs());
            params.not_before = at(now - DAY);
            params.not_after = at(now + VALIDITY);
            Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), made_at: now })
        };
        make().map_err(|error: rcgen::Error| ModelError::invalid("the webhook's certificate", error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_of_a_rotation_trusts_what_the_other_serves() {
        let (start, mut rotations) = (20_000 * DAY, 0);
        let mut before = Certificates::renew(None, "a.svc", start).unwrap();
        for now in (1..=40).map(|step| start + step * 10 * DAY) {
            let after = Certificates::renew(Some(before.clone()), "a.svc", now).unwrap();
            assert!(before.bundle().contains(&after.current.certificate));
            assert!(after.bundle().contains(&before.current.certificate));
            assert!(now < after.current.made_at + VALIDITY);
            rotations += usize::from(after.current != before.current);
            before = after;
        }
        assert_eq!(rotations, 4);
        let late = start + 2000 * DAY;
        let ahead = Certificates::renew(Some(before), "a.svc", late).unwrap();
        assert_eq!(ahead.current.made_at, late);
        assert_eq!(Certificates::renew(Some(ahead), "a.svc", start).unwrap().current.made_at, start);
    }
}

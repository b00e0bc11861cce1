//! A key file: a repository's master key, sealed with a key that scrypt derives from the password.

use std::{collections::VecDeque, sync::Mutex};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    crypto::{Key, random},
    id::Id,
    tree::Time,
};
use crate::{
    backup::error::{BackupError, Result},
    work::tasks::locked,
};

/// A key file is not authenticated, so its costs are limited: to 128 MiB, and to a few seconds.
const MAX_BLOCKS: u64 = 1 << 20;
const MAX_WORK: u64 = 1 << 24;
const REMEMBERED_KEYS: usize = 256;

/// The derived keys, by a digest of all that went into each. It stays locked while one is derived, which bounds memory.
static DERIVED: Mutex<VecDeque<(Id, Key)>> = Mutex::new(VecDeque::new());

#[derive(Serialize, Deserialize)]
pub struct KeyFile {
    created: Time,
    #[serde(default)]
    username: String,
    #[serde(flatten)]
    pub derivation: Derivation,
    data: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Derivation {
    kdf: String,
    #[serde(rename = "N")]
    n: u32,
    r: u32,
    p: u32,
    salt: String,
}

impl KeyFile {
    pub fn new(master: &Key, password: &str, derivation: Derivation) -> Result<Self> {
        let part = |range: std::ops::Range<usize>| BASE64.encode(&master.0[range]);
        let plain = json!({"encrypt": part(0..32), "mac": {"k": part(32..48), "r": part(48..64)}});
        let key = derivation.key(password).ok_or_else(|| BackupError::damaged("a key file", "scrypt refuses it"))?;
        let data = BASE64.encode(key.seal(plain.to_string().as_bytes())?);
        Ok(Self { created: Time::now(), username: "cistern".into(), derivation, data })
    }

    /// The master key, if the password is this file's.
    pub fn open(&self, password: &str) -> Option<Key> {
        let mut sealed = BASE64.decode(&self.data).ok()?;
        let plain: Value = serde_json::from_slice(self.derivation.key(password)?.open(&mut sealed)?).ok()?;
        let parts = [&plain["encrypt"], &plain["mac"]["k"], &plain["mac"]["r"]];
        let parts: Option<Vec<Vec<u8>>> = parts.into_iter().map(|part| BASE64.decode(part.as_str()?).ok()).collect();
        parts?.concat().try_into().ok().map(Key)
    }
}

impl Derivation {
    /// restic's usual costs, and a new salt.
    pub fn fresh() -> Result<Self> {
        Ok(Self { kdf: "scrypt".into(), n: 1 << 15, r: 8, p: 3, salt: BASE64.encode(random()?) })
    }

    /// Whether guessing a password is at least as dear as with `fresh`, in memory.
    pub fn is_strong(&self) -> bool {
        self.n >= 1 << 15 && self.r >= 8
    }

    fn key(&self, password: &str) -> Option<Key> {
        let blocks = u64::from(self.n) * u64::from(self.r);
        let is_affordable = blocks <= MAX_BLOCKS && blocks * u64::from(self.p) <= MAX_WORK && self.p <= 256;
        if self.kdf != "scrypt" || !self.n.is_power_of_two() || !is_affordable {
            return None;
        }
        let (inputs, mut derived) = (Id::of(json!([self, password]).to_string().as_bytes()), locked(&DERIVED));
        if let Some((_, key)) = derived.iter().find(|(known, _)| *known == inputs) {
            return Some(key.clone());
        }
        let costs = scrypt::Params::new(self.n.ilog2().try_into().ok()?, self.r, self.p).ok()?;
        let mut key = Key([0; 64]);
        scrypt::scrypt(password.as_bytes(), &BASE64.decode(&self.salt).ok()?, &costs, &mut key.0).ok()?;
        derived.truncate(REMEMBERED_KEYS - 1);
        derived.push_front((inputs, key.clone()));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_password_opens_a_key_file_and_dear_costs_are_not_paid() {
        let (master, cheap) = (Key(random().unwrap()), Derivation { n: 16, ..Derivation::fresh().unwrap() });
        let stored = json!(KeyFile::new(&master, "right", cheap).unwrap());
        let open = |stored: &Value, password| KeyFile::deserialize(stored).unwrap().open(password).map(|key| key.0);
        assert_eq!((open(&stored, "right"), open(&stored, "wrong")), (Some(master.0), None));
        for (field, value) in [("N", 1 << 31), ("N", 0), ("r", u32::MAX), ("p", u32::MAX)] {
            let mut changed = stored.clone();
            changed[field] = value.into();
            assert_eq!(open(&changed, "right"), None);
        }
    }
}

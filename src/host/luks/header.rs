//! What a LUKS2 header says, from cryptsetup's dump of its metadata.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub type SlotNumber = u8;

#[derive(Clone, Debug, Deserialize)]
pub struct Header {
    keyslots: BTreeMap<SlotNumber, Slot>,
    pub tokens: BTreeMap<u8, Value>,
    segments: BTreeMap<u8, Segment>,
}

#[derive(Clone, Debug, Deserialize)]
struct Slot {
    #[serde(rename = "type")]
    kind: String,
    kdf: Option<Kdf>,
}

#[derive(Clone, Debug, Deserialize)]
struct Kdf {
    salt: String,
    /// In KiB. PBKDF2 has none.
    #[serde(default)]
    memory: u32,
}

#[derive(Clone, Debug, Deserialize)]
struct Segment {
    offset: String,
    size: String,
    encryption: Option<String>,
    integrity: Option<Value>,
}

impl Header {
    /// The key slots that a passphrase can open, each with its salt. A slot that is written anew gets a new salt.
    pub fn slots(&self) -> impl Iterator<Item = (SlotNumber, &str)> {
        self.keyslots.iter().filter_map(|(number, slot)| Some((*number, slot.kdf.as_ref()?.salt.as_str())))
    }

    pub fn free_slot(&self) -> Option<SlotNumber> {
        (0..32).find(|number| !self.keyslots.contains_key(number))
    }

    /// The most memory, in KiB, that trying a passphrase takes.
    pub fn memory_to_open(&self) -> u32 {
        self.keyslots.values().filter_map(|slot| Some(slot.kdf.as_ref()?.memory)).max().unwrap_or(0)
    }

    /// Whether a change of the data key has begun and not ended.
    pub fn is_reencrypting(&self) -> bool {
        self.keyslots.values().any(|slot| slot.kind == "reencrypt")
    }

    /// Where the data starts. `None` unless the rest of the device is ciphertext and nothing else: a header can also
    /// name a cipher that encrypts nothing, a fixed size, or integrity tags between the sectors.
    pub fn data_offset(&self) -> Option<u64> {
        let is_ciphertext = |segment: &Segment| {
            segment.integrity.is_none() && segment.encryption.as_ref().is_some_and(|cipher| !cipher.contains("null"))
        };
        let first = self.segments.get(&0).filter(|first| first.size == "dynamic" || self.is_reencrypting())?;
        first.offset.parse().ok().filter(|offset| *offset > 0 && self.segments.values().all(is_ciphertext))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_header_in_front_of_plain_ciphertext_has_a_data_offset() {
        let offset_with = |key: &str, value: Value| {
            let mut segment = json!({"offset": "16777216", "size": "dynamic", "encryption": "aes-xts-plain64"});
            segment[key] = value;
            let header = json!({"keyslots": {}, "tokens": {}, "segments": {"0": segment}});
            serde_json::from_value::<Header>(header).unwrap().data_offset()
        };
        assert_eq!(offset_with("sector_size", json!(512)), Some(16 << 20));
        assert_eq!(offset_with("encryption", json!("cipher_null-ecb")), None);
        assert_eq!(offset_with("encryption", Value::Null), None);
        assert_eq!(offset_with("integrity", json!({"type": "hmac(sha256)"})), None);
        assert_eq!(offset_with("size", json!("1048576")), None);
        assert_eq!(offset_with("offset", json!("0")), None);
    }
}

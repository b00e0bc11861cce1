//! Cistern's token in a LUKS2 header. It travels with every copy of the header, and opening needs none of it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    host::{
        error::Result,
        luks::{Luks, header::Header},
    },
    model::passphrase::Fingerprint,
};

/// The digit is the format's version.
const TYPE: &str = "cistern1";
/// The last of a header's tokens, which other programs take last.
const NUMBER: u8 = 31;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Token {
    /// The name of the volume that was last staged with this header. A copy finds its source's name here.
    pub volume: String,
    /// The name of the volume that a change of the data key has been begun for. cryptsetup lets no token be written
    /// while that change lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_key_for: Option<String>,
    /// The salt of the key slot whose passphrase has the fingerprint.
    pub slot_salt: String,
    pub fingerprint: Option<Fingerprint>,
}

impl Token {
    /// An empty token if the header has none. The fingerprint is left out if its key slot has been changed since.
    pub fn of(header: &Header) -> Self {
        let stored = header.tokens.get(&NUMBER).filter(|token| token["type"] == TYPE);
        let token = stored.and_then(|token| Self::deserialize(token).ok()).unwrap_or_default();
        let has_slot = header.slots().any(|(_, salt)| salt == token.slot_salt);
        Self { fingerprint: token.fingerprint.filter(|_| has_slot), ..token }
    }

    pub async fn write(&self, luks: &mut Luks) -> Result<()> {
        let mut stored = json!(self);
        stored["type"] = TYPE.into();
        stored["keyslots"] = json!([]);
        luks.set_token(NUMBER, &stored).await?;
        luks.header.tokens.insert(NUMBER, stored);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_counts_only_while_its_key_slot_is_unchanged() {
        let token_with = |salt: &str| {
            let fingerprint = json!({"salt": "s", "hash": "h"});
            let token = json!({"type": "cistern1", "volume": "pvc", "slotSalt": "a", "fingerprint": fingerprint});
            let slot = json!({"type": "luks2", "kdf": {"salt": salt}});
            let header = json!({"keyslots": {"0": slot}, "tokens": {"31": token}, "segments": {}});
            Token::of(&serde_json::from_value(header).unwrap())
        };
        assert!(token_with("a").fingerprint.is_some());
        assert_eq!((token_with("b").fingerprint, token_with("b").volume.as_str()), (None, "pvc"));
    }
}

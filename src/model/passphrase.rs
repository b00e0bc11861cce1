//! The passphrases in a Secret, and their fingerprints. No type that holds a passphrase can be printed or stored.

use std::collections::BTreeMap;

use argon2::{Algorithm, Argon2, Params, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::{digest, random_token};

/// The cost of one guess at a passphrase, in a header and in a fingerprint. A node may open many volumes at once.
pub const ARGON2_MEMORY_KIB: u32 = 32 << 10;
pub const ARGON2_PASSES: u32 = 4;

/// Cistern's key, and then Trident's.
const CURRENT_KEYS: [&str; 2] = ["passphrase", "luks-passphrase"];
const PREVIOUS_KEYS: [&str; 2] = ["previousPassphrases", "previous-luks-passphrase"];
pub const SECRET_KEYS: [[&str; 2]; 2] = [CURRENT_KEYS, PREVIOUS_KEYS];
/// The most that cryptsetup takes from a terminal.
const MAX_BYTES: usize = 512;
const MAX_PREVIOUS: usize = 64;

/// The entries of a Secret, as a CSI call carries them.
#[derive(Clone, Default)]
pub struct Secret(pub BTreeMap<String, String>);

#[derive(Clone, PartialEq, Eq)]
pub struct Passphrase(String);

impl Passphrase {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

#[derive(Clone)]
pub struct Passphrases {
    pub current: Passphrase,
    /// None of these is the current one, so a key slot that one of them opens may be removed.
    pub previous: Vec<Passphrase>,
}

/// What is wrong with a Secret. Each message completes "the Secret ...".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error("has no key passphrase, or an empty one")]
    NoPassphrase,
    #[error("has a passphrase of several lines; list old ones in previousPassphrases")]
    SeveralLines,
    #[error("has a passphrase of more than {MAX_BYTES} bytes")]
    TooLong,
    #[error("has more than {MAX_PREVIOUS} previousPassphrases")]
    TooMany,
}

impl Passphrases {
    /// A passphrase is a line, without the line end or the byte order mark that an editor may have added.
    pub fn parse(secret: &Secret) -> Result<Self, SecretError> {
        let entry = |keys: [&str; 2]| keys.iter().find_map(|key| secret.0.get(*key)).map_or("", String::as_str);
        let verbatim = entry(CURRENT_KEYS);
        let current = match lines_of(verbatim).collect::<Vec<_>>()[..] {
            [] => return Err(SecretError::NoPassphrase),
            [line] => line,
            _ => return Err(SecretError::SeveralLines),
        };
        let listed: Vec<&str> = lines_of(entry(PREVIOUS_KEYS)).collect();
        if listed.len() > MAX_PREVIOUS {
            return Err(SecretError::TooMany);
        }
        if listed.iter().chain([&current]).any(|line| line.len() > MAX_BYTES) {
            return Err(SecretError::TooLong);
        }
        // An imported header may have been made from the very file, line end and all.
        let previous = listed.into_iter().chain([verbatim]).filter(|text| *text != current);
        Ok(Self {
            current: Passphrase(current.into()),
            previous: previous.map(|text| Passphrase(text.into())).collect(),
        })
    }

    /// The current passphrase, and then the previous ones.
    pub fn all(&self) -> impl Iterator<Item = &Passphrase> {
        [&self.current].into_iter().chain(&self.previous)
    }
}

impl Secret {
    /// Changes when the Secret does. Quick to guess from, so it must never leave this process.
    pub fn digest(&self) -> String {
        digest(&self.0.iter().flat_map(|(key, value)| [key.as_str(), value]).collect::<Vec<_>>())
    }
}

fn lines_of(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.is_empty())
}

/// A salted Argon2id hash of a passphrase, as costly to guess from as the LUKS2 header itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Fingerprint {
    salt: String,
    hash: String,
}

impl Fingerprint {
    /// Blocks.
    pub fn of(passphrase: &Passphrase) -> Option<Self> {
        Self::with_salt(passphrase, random_token())
    }

    /// Blocks.
    pub fn is_of(&self, passphrase: &Passphrase) -> bool {
        Self::with_salt(passphrase, self.salt.clone()).as_ref() == Some(self)
    }

    /// `None` if the salt is too short, or there is no memory.
    fn with_salt(passphrase: &Passphrase, salt: String) -> Option<Self> {
        let params = Params::new(ARGON2_MEMORY_KIB, ARGON2_PASSES, 1, None).ok()?;
        let (argon2, mut hash) = (Argon2::new(Algorithm::Argon2id, Version::V0x13, params), [0; 8]);
        argon2.hash_password_into(passphrase.0.as_bytes(), salt.as_bytes(), &mut hash).ok()?;
        Some(Self { salt, hash: hex::encode(hash) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(entries: &[(&str, &str)]) -> Result<Vec<String>, SecretError> {
        let secret = Secret(entries.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect());
        Passphrases::parse(&secret).map(|found| found.all().map(|passphrase| passphrase.0.clone()).collect())
    }

    #[test]
    fn a_passphrase_from_a_file_is_the_one_that_was_typed() {
        for saved in [" pä ss ", " pä ss \n", " pä ss \r\n", "\u{feff} pä ss \r\n\r\n", " pä ss \r"] {
            let found = parse(&[("passphrase", saved), ("previousPassphrases", "\u{feff}a\r\n\r\nb c\n")]).unwrap();
            assert_eq!(found[..3], [" pä ss ", "a", "b c"]);
            assert!(found.iter().any(|tried| tried == saved));
        }
        assert_eq!(parse(&[("luks-passphrase", "new"), ("previous-luks-passphrase", "old")]).unwrap(), ["new", "old"]);
    }

    #[test]
    fn the_current_passphrase_is_never_a_previous_one() {
        assert_eq!(parse(&[("passphrase", "a"), ("previousPassphrases", "b\na\n")]).unwrap(), ["a", "b"]);
    }

    #[test]
    fn a_secret_that_cannot_serve_is_refused() {
        assert_eq!(parse(&[("password", "a")]), Err(SecretError::NoPassphrase));
        assert_eq!(parse(&[("passphrase", "\n")]), Err(SecretError::NoPassphrase));
        assert_eq!(parse(&[("passphrase", "new\nold")]), Err(SecretError::SeveralLines));
        assert_eq!(parse(&[("passphrase", &"a".repeat(513))]), Err(SecretError::TooLong));
        assert_eq!(
            parse(&[("passphrase", "a"), ("previousPassphrases", &"b\n".repeat(65))]),
            Err(SecretError::TooMany)
        );
    }

    #[test]
    fn a_stored_fingerprint_tells_its_passphrase_from_another() {
        // The hash is from the reference implementation of Argon2.
        let stored: Fingerprint =
            serde_json::from_str(r#"{"salt": "0123456789abcdef", "hash": "814e0d01a67da394"}"#).unwrap();
        let [right, wrong] = ["right", "wrong"].map(|text| Passphrase(text.into()));
        assert!(stored.is_of(&right) && !stored.is_of(&wrong));
        assert_ne!(Fingerprint::of(&right).unwrap(), stored);
    }
}

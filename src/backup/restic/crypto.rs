//! restic's encryption: AES-256 in counter mode, and Poly1305-AES over the ciphertext.

use std::io;

use aes256ctr_poly1305aes::{
    Aes256CtrPoly1305Aes,
    aead::{AeadInPlace, generic_array::GenericArray},
};
use ring::rand::{SystemRandom, generate};

use crate::backup::error::{BackupError, Result};

const NONCE_BYTES: usize = 16;
const TAG_BYTES: usize = 16;
/// What `seal` adds.
pub const OVERHEAD: u32 = 32;

/// The key for AES-256, and then Poly1305-AES's `k` and `r`.
#[derive(Clone)]
pub struct Key(pub [u8; 64]);

impl Key {
    /// Returns a random nonce, the ciphertext and its tag.
    pub fn seal(&self, plain: &[u8]) -> Result<Vec<u8>> {
        let nonce = &random()?[..NONCE_BYTES];
        let mut sealed = Vec::with_capacity(NONCE_BYTES + plain.len() + TAG_BYTES);
        sealed.extend_from_slice(nonce);
        sealed.extend_from_slice(plain);
        let tag = self.cipher().encrypt_in_place_detached(nonce.into(), &[], &mut sealed[NONCE_BYTES..]);
        sealed.extend(tag.map_err(|_| failure("encrypt"))?);
        Ok(sealed)
    }

    /// Decrypts in place. `None` if the bytes were changed, or sealed with another key.
    pub fn open<'a>(&self, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (nonce, rest) = sealed.split_at_mut_checked(NONCE_BYTES)?;
        let (text, tag) = rest.split_at_mut(rest.len().checked_sub(TAG_BYTES)?);
        self.cipher().decrypt_in_place_detached((&*nonce).into(), &[], text, (&*tag).into()).ok()?;
        Some(text)
    }

    fn cipher(&self) -> Aes256CtrPoly1305Aes {
        Aes256CtrPoly1305Aes::new(GenericArray::from_slice(&self.0))
    }
}

pub fn random() -> Result<[u8; 64]> {
    generate(&SystemRandom::new()).map(ring::rand::Random::expose).map_err(|_| failure("get random bytes"))
}

fn failure(action: &'static str) -> BackupError {
    BackupError::Io { action, cause: io::ErrorKind::Other.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let key = Key(random().unwrap());
        let sealed = key.seal(b"some rows").unwrap();
        assert_eq!(key.open(&mut sealed.clone()), Some(&b"some rows"[..]));
        assert_ne!(key.seal(b"some rows").unwrap(), sealed);
        assert_eq!(Key(random().unwrap()).open(&mut sealed.clone()), None);
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert_eq!(key.open(&mut changed), None);
            assert_eq!(key.open(&mut sealed.clone()[..index]), None);
        }
    }
}

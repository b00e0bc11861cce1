//! Makes a header follow its Secret. The new key slot is added, and shown to open, before an old one is removed, so one
//! of the two passphrases opens the volume wherever this is cut short. Slots that none of the Secret's passphrases opens
//! are left alone.

use super::token::Token;
use crate::{
    host::{
        error::HostError,
        luks::{Cost, Luks, hashing_turn, header::SlotNumber},
    },
    model::passphrase::{ARGON2_MEMORY_KIB, ARGON2_PASSES, Fingerprint, Passphrase, Passphrases},
    work::tasks::blocking,
};

pub const COST: Cost = Cost { memory_kib: ARGON2_MEMORY_KIB, passes: ARGON2_PASSES };

type Result<T> = std::result::Result<T, HostError>;

/// Returns the slot of the current passphrase; `None`, with nothing changed, if no passphrase opens the header.
/// `opener` is a passphrase that is known to open it, and `volume` goes into the token.
pub async fn rotate(
    luks: &mut Luks,
    passphrases: &Passphrases,
    opener: Option<&Passphrase>,
    volume: &str,
) -> Result<Option<SlotNumber>> {
    let current = &passphrases.current;
    let (up_to_date, outdated): (Vec<_>, Vec<_>) =
        opened_slots(luks, passphrases, opener).await?.into_iter().partition(|(_, opener)| *opener == current);
    let slot = match (up_to_date.first(), outdated.first()) {
        (Some((slot, _)), _) => *slot,
        (None, Some((_, old))) => luks.add_slot(old.expose(), current.expose(), COST).await?,
        (None, None) => return Ok(None),
    };
    note(luks, slot, current, volume).await?;
    for (old, _) in outdated {
        luks.remove_slot(old, current.expose()).await?;
    }
    Ok(Some(slot))
}

/// Each slot that one of the passphrases opens, with that passphrase.
async fn opened_slots<'a>(
    luks: &Luks,
    passphrases: &'a Passphrases,
    opener: Option<&'a Passphrase>,
) -> Result<Vec<(SlotNumber, &'a Passphrase)>> {
    let slots: Vec<SlotNumber> = luks.header.slots().map(|(slot, _)| slot).collect();
    if let ([only], Some(opener)) = (&slots[..], opener) {
        return Ok(vec![(*only, opener)]);
    }
    let mut found = Vec::new();
    for slot in slots {
        found.extend(opener_of(luks, passphrases, Some(slot)).await?.map(|opener| (slot, opener)));
    }
    Ok(found)
}

/// The first passphrase that opens `slot`, or without one any slot.
pub async fn opener_of<'a>(
    luks: &Luks,
    passphrases: &'a Passphrases,
    slot: Option<SlotNumber>,
) -> Result<Option<&'a Passphrase>> {
    for passphrase in passphrases.all() {
        if luks.accepts(passphrase.expose(), slot).await? {
            return Ok(Some(passphrase));
        }
    }
    Ok(None)
}

/// Writes into the token which passphrase `slot` has, unless it says so already.
async fn note(luks: &mut Luks, slot: SlotNumber, passphrase: &Passphrase, volume: &str) -> Result<()> {
    let found = Token::of(&luks.header);
    let slot_salt = luks.header.slots().find(|(number, _)| *number == slot).map(|(_, salt)| salt).unwrap_or_default();
    let fingerprint = match found.fingerprint.clone().filter(|_| found.slot_salt == slot_salt) {
        Some(fingerprint) => Some(fingerprint),
        None => fingerprint_of(passphrase.clone()).await?,
    };
    let wanted = Token { volume: volume.into(), new_key_for: None, slot_salt: slot_salt.into(), fingerprint };
    if wanted == found { Ok(()) } else { wanted.write(luks).await }
}

async fn fingerprint_of(passphrase: Passphrase) -> Result<Option<Fingerprint>> {
    let _turn = hashing_turn(ARGON2_MEMORY_KIB).await;
    blocking(move || Ok(Fingerprint::of(&passphrase))).await
}

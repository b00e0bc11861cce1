//! Pack files: sealed blobs, then a sealed header that lists them, then the header's length.

use std::{borrow::Cow, num::NonZeroU32};

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::{
    crypto::{Key, OVERHEAD},
    id::Id,
};
use crate::backup::error::{BackupError, Result};

/// The most that one blob may hold. Only the tree of a huge directory comes near it.
pub const MAX_BLOB_BYTES: u32 = 240 << 20;
const COMPRESSION_LEVEL: i32 = 3;
/// A header's entry is a type, a length and an id. That of a compressed blob has a second length.
const ENTRY_BYTES: u64 = 37;
const LENGTH_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Data,
    Tree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub id: Id,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub offset: u32,
    pub length: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    uncompressed_length: Option<NonZeroU32>,
}

/// A pack, as an index file lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    pub id: Id,
    pub blobs: Vec<Blob>,
}

#[derive(Default)]
pub struct PackBuilder {
    pub bytes: Vec<u8>,
    pub blobs: Vec<Blob>,
}

impl Blob {
    /// Compresses the bytes if that gains anything, and seals them.
    pub fn seal(key: &Key, kind: Kind, id: Id, plain: &[u8]) -> Result<(Self, Vec<u8>)> {
        let too_large = || BackupError::TooLarge("a directory's listing is larger than 240 MiB; split the directory");
        let length =
            u32::try_from(plain.len()).ok().filter(|length| *length <= MAX_BLOB_BYTES).ok_or_else(too_large)?;
        let compressed = zstd::bulk::compress(plain, COMPRESSION_LEVEL).map_err(BackupError::io("compress"))?;
        let uncompressed_length = NonZeroU32::new(length).filter(|_| compressed.len() < plain.len());
        let sealed = key.seal(if uncompressed_length.is_some() { &compressed } else { plain })?;
        let length = sealed.len().try_into().map_err(|_| too_large())?;
        Ok((Self { id, kind, offset: 0, length, uncompressed_length }, sealed))
    }

    /// `None` unless `sealed` holds exactly the bytes that the id names.
    pub fn open<'a>(&self, key: &Key, sealed: &'a mut [u8]) -> Option<Cow<'a, [u8]>> {
        let stored = key.open(sealed)?;
        let plain = match self.uncompressed_length {
            Some(length) => zstd::bulk::decompress(stored, length.get().min(MAX_BLOB_BYTES) as usize).ok()?.into(),
            None => Cow::Borrowed(stored),
        };
        (plain.len() as u64 == self.plain_length() && Id::of(&plain) == self.id).then_some(plain)
    }

    pub fn plain_length(&self) -> u64 {
        self.uncompressed_length.map_or(self.length.saturating_sub(OVERHEAD), NonZeroU32::get).into()
    }

    pub fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.length)
    }
}

impl Pack {
    pub fn path_of(id: Id) -> String {
        format!("data/{:02x}/{id}", id.0[0])
    }

    /// The size that the file must have.
    pub fn size(&self) -> u64 {
        let header = |blob: &Blob| ENTRY_BYTES + blob.uncompressed_length.map_or(0, |_| LENGTH_BYTES);
        let blobs: u64 = self.blobs.iter().map(|blob| u64::from(blob.length) + header(blob)).sum();
        blobs + u64::from(OVERHEAD) + LENGTH_BYTES
    }

    /// How many bytes at a pack's end make up its header, given the last few.
    pub fn header_length(tail: &[u8]) -> Option<u64> {
        Some(u64::from(u32::from_le_bytes(*tail.last_chunk()?)) + LENGTH_BYTES)
    }

    /// Reads the header out of the file's last bytes.
    pub fn from_tail(key: &Key, id: Id, tail: &mut [u8]) -> Option<Self> {
        let start = tail.len().checked_sub(Self::header_length(tail)?.try_into().ok()?)?;
        let mut entries = key.open(tail[start..].split_last_chunk_mut::<4>()?.0)?;
        let (mut blobs, mut offset) = (Vec::new(), 0_u32);
        while let Ok(code) = entries.try_get_u8() {
            let kind = *[Kind::Data, Kind::Tree, Kind::Data, Kind::Tree].get(usize::from(code))?;
            let length = entries.try_get_u32_le().ok()?;
            let uncompressed_length = if code < 2 { None } else { NonZeroU32::new(entries.try_get_u32_le().ok()?) };
            let mut id = Id::default();
            entries.try_copy_to_slice(&mut id.0).ok()?;
            blobs.push(Blob { id, kind, offset, length, uncompressed_length });
            offset = offset.checked_add(length)?;
        }
        Some(Self { id, blobs })
    }
}

impl PackBuilder {
    pub fn add(&mut self, blob: Blob, sealed: &[u8]) {
        let offset = self.blobs.last().map_or(0, |last| last.offset + last.length);
        self.blobs.push(Blob { offset, ..blob });
        self.bytes.extend_from_slice(sealed);
    }

    /// Appends the header, and returns the file.
    pub fn finish(self, key: &Key) -> Result<(Pack, Vec<u8>)> {
        let (Self { mut bytes, blobs }, mut entries) = (self, Vec::new());
        for blob in &blobs {
            entries.put_u8(blob.kind as u8 + blob.uncompressed_length.map_or(0, |_| 2));
            entries.put_u32_le(blob.length);
            entries.extend(blob.uncompressed_length.iter().flat_map(|length| length.get().to_le_bytes()));
            entries.put_slice(&blob.id.0);
        }
        let header = key.seal(&entries)?;
        bytes.put_slice(&header);
        bytes.put_uint_le(header.len() as u64, 4);
        Ok((Pack { id: Id::of(&bytes), blobs }, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::crypto::random, *};

    #[test]
    fn a_packs_header_leads_to_its_blobs_and_no_other_blob_passes_for_one() {
        let (key, mut builder) = (Key(random().unwrap()), PackBuilder::default());
        let contents = [(Kind::Data, vec![7; 5000]), (Kind::Tree, random().unwrap().into()), (Kind::Data, vec![1])];
        for (kind, plain) in &contents {
            let (blob, sealed) = Blob::seal(&key, *kind, Id::of(plain), plain).unwrap();
            builder.add(blob, &sealed);
        }
        let (pack, file) = builder.finish(&key).unwrap();
        assert!(pack.size() == file.len() as u64 && file.len() < 1000);
        assert_eq!(Pack::from_tail(&key, pack.id, &mut file.clone()[10..]), Some(pack.clone()));
        assert!((0..file.len()).all(|end| Pack::from_tail(&key, pack.id, &mut file.clone()[..end]).is_none()));
        for (blob, (_, plain)) in pack.blobs.iter().zip(&contents) {
            let sealed = &file[blob.offset as usize..][..blob.length as usize];
            assert_eq!(blob.open(&key, &mut sealed.to_vec()).unwrap(), &plain[..]);
            assert_eq!(Blob { id: pack.id, ..*blob }.open(&key, &mut sealed.to_vec()), None);
        }
    }
}

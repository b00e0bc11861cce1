//! An open repository: its key, and the sealed JSON files that are not packs.

use std::io::Read;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    crypto::{Key, random},
    id::Id,
    key_file::{Derivation, KeyFile},
    pack::MAX_BLOB_BYTES,
};
use crate::backup::{
    bucket::{Bucket, Object},
    error::{BackupError, Result},
    target::Session,
};

const VERSION: u32 = 2;
/// A file that is not plain JSON starts with this byte, and goes on with zstd.
const COMPRESSED: u8 = 2;
/// restic's own chunker needs an irreducible polynomial. Cistern cuts chunks of one size, and never uses it.
const POLYNOMIAL: &str = "3da3358b4dc173";
const MAX_KEY_FILES: usize = 20;
const CONFIG: &str = "config";
pub const KEYS: &str = "keys";

#[derive(Clone)]
pub struct Repository {
    pub name: String,
    pub bucket: Bucket,
    pub(super) key: Key,
    key_file: Id,
}

#[derive(Deserialize)]
struct Config {
    version: u32,
}

/// What a password does for the key files in one place.
pub enum Unlocked {
    NoKeys,
    WrongPassword,
    /// The key files that it opens, of which there is at least one.
    Keys(Vec<(Id, Key, Derivation)>),
}

pub fn unlock(bucket: &Bucket, password: &str) -> Result<Unlocked> {
    let (mut opened, mut has_keys) = (Vec::new(), false);
    for (id, _) in ids_in(bucket, KEYS)?.into_iter().take(MAX_KEY_FILES) {
        let Some(bytes) = bucket.get(&format!("{KEYS}/{id}"))? else { continue };
        let file = serde_json::from_slice::<KeyFile>(&bytes).ok();
        opened.extend(file.and_then(|file| Some((id, file.open(password)?, file.derivation))));
        has_keys = true;
    }
    Ok(match (has_keys, opened.is_empty()) {
        (false, _) => Unlocked::NoKeys,
        (true, true) => Unlocked::WrongPassword,
        (true, false) => Unlocked::Keys(opened),
    })
}

fn ids_in(bucket: &Bucket, folder: &str) -> Result<Vec<(Id, Object)>> {
    let with_id = |object: Object| Some((Id::parse(object.name.rsplit('/').next()?)?, object));
    Ok(bucket.list(folder)?.into_iter().filter_map(with_id).collect())
}

impl Repository {
    /// `None` if there is no key file. The config may be missing, where a creation or a removal was cut short.
    pub fn open(session: &Session, name: &str) -> Result<Option<Self>> {
        let bucket = session.bucket.within(name);
        let keys = match unlock(&bucket, session.password.expose())? {
            Unlocked::NoKeys if ids_in(&bucket, "snapshots")?.is_empty() => return Ok(None),
            Unlocked::NoKeys => return Err(BackupError::damaged(format!("repository {name}"), "it has no key file")),
            Unlocked::WrongPassword => {
                return Err(bucket.unusable(&format!(
                    "its password does not open repository {name}; put the right password in its Secret"
                )));
            }
            Unlocked::Keys(keys) => keys,
        };
        let config = bucket.get(CONFIG)?;
        for (key_file, key, _) in keys {
            let repository = Self { name: name.into(), bucket: bucket.clone(), key, key_file };
            match config.clone().map(|config| repository.decode::<Config>(config)) {
                None | Some(Some(Config { version: VERSION })) => return Ok(Some(repository)),
                Some(Some(Config { version })) => {
                    return Err(bucket.unusable(&format!("repository {name} has restic's format {version}, not 2")));
                }
                // Two processes have created the repository at once, and this is the loser's key.
                Some(None) => {}
            }
        }
        Err(BackupError::damaged(format!("the config of repository {name}"), "no key opens it"))
    }

    /// Writes a key file. `complete` must follow, under a lock. A derivation that other repositories have saves deriving
    /// a key for each.
    pub fn create(session: &Session, name: &str, known: Option<Derivation>) -> Result<Self> {
        let (bucket, key) = (session.bucket.within(name), Key(random()?));
        let derivation = known.filter(Derivation::is_strong).map_or_else(Derivation::fresh, Ok)?;
        let file = json!(KeyFile::new(&key, session.password.expose(), derivation)?).to_string();
        let key_file = Id::of(file.as_bytes());
        bucket.put(&format!("{KEYS}/{key_file}"), file.into())?;
        Ok(Self { name: name.into(), bucket, key, key_file })
    }

    /// Writes the config if it is missing. Fails if the repository has been removed, or made anew, since it was opened.
    pub fn complete(&self) -> Result<()> {
        let key_file = format!("{KEYS}/{}", self.key_file);
        if self.bucket.get(&key_file)?.is_none() {
            return Err(self.busy("it has just been removed"));
        }
        let Some(config) = self.bucket.get(CONFIG)? else {
            let config = json!({"version": VERSION, "id": Id::of(&random()?), "chunker_polynomial": POLYNOMIAL});
            return self.bucket.put(CONFIG, self.key.seal(config.to_string().as_bytes())?);
        };
        self.decode::<Config>(config).map(drop).ok_or_else(|| self.busy("another process has just created it"))
    }

    /// Takes back `create`, for a process that has lost the race to do so.
    pub fn withdraw_key(&self) -> Result<()> {
        let is_anothers = self.bucket.get(CONFIG)?.is_some_and(|config| self.decode::<Config>(config).is_none());
        if is_anothers { self.bucket.delete(&format!("{KEYS}/{}", self.key_file)) } else { Ok(()) }
    }

    /// Removes the config and the keys of a repository that holds nothing else.
    pub(super) fn remove(&self) -> Result<()> {
        let keys = self.list(KEYS)?;
        self.bucket.delete(CONFIG)?;
        keys.into_iter().try_for_each(|(id, _)| self.delete(KEYS, id))
    }

    pub(in crate::backup) fn list(&self, folder: &str) -> Result<Vec<(Id, Object)>> {
        ids_in(&self.bucket, folder)
    }

    /// `None` if the file is gone.
    pub(super) fn load<T: DeserializeOwned>(&self, folder: &str, id: Id) -> Result<Option<T>> {
        let path = format!("{folder}/{id}");
        let Some(bytes) = self.bucket.get(&path)? else { return Ok(None) };
        let value = if Id::of(&bytes) == id { self.decode(bytes) } else { None };
        value.map(Some).ok_or_else(|| self.damaged(&path, "it is not what was written"))
    }

    pub(super) fn save(&self, folder: &str, value: &impl Serialize) -> Result<Id> {
        let mut plain = vec![COMPRESSED];
        let json = serde_json::to_vec(value).map_err(Into::into);
        json.and_then(|json| zstd::stream::copy_encode(&json[..], &mut plain, 1)).map_err(BackupError::io("encode"))?;
        let sealed = self.key.seal(&plain)?;
        let id = Id::of(&sealed);
        self.bucket.put_with_digest(&format!("{folder}/{id}"), id, sealed).map(|()| id)
    }

    pub fn delete(&self, folder: &str, id: Id) -> Result<()> {
        self.bucket.delete(&format!("{folder}/{id}"))
    }

    fn decode<T: DeserializeOwned>(&self, mut sealed: Vec<u8>) -> Option<T> {
        match self.key.open(&mut sealed)? {
            [COMPRESSED, rest @ ..] => {
                let mut json = Vec::new();
                zstd::Decoder::with_buffer(rest).ok()?.take(MAX_BLOB_BYTES.into()).read_to_end(&mut json).ok()?;
                serde_json::from_slice(&json).ok()
            }
            json => serde_json::from_slice(json).ok(),
        }
    }

    pub fn damaged(&self, part: &str, problem: &str) -> BackupError {
        BackupError::damaged(format!("{part} in repository {}", self.name), problem)
    }

    pub fn busy(&self, with: impl Into<String>) -> BackupError {
        BackupError::Busy { repository: self.name.clone(), with: with.into() }
    }
}

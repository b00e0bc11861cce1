//! Asks a thin pool's metadata which blocks a device has, or in which blocks two devices differ. The pool and the
//! device numbers come from the kernel's tables, so LVM takes no part.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    host::{
        command::Tool,
        device::{DMSETUP, Device},
        document::{self, Document},
        error::{HostError, IoContext},
        extents::Extents,
    },
    model::{
        error::ModelError,
        id::{digest, random_token},
    },
    storage::error::{Result, StorageError},
    work::{locks::Locks, tasks::blocking},
};

pub const THIN_DELTA: Tool = Tool { program: "thin_delta", package: "thin-provisioning-tools" };
const DEADLINE: Duration = Duration::from_mins(10);

/// A note that a pool's metadata snapshot is Cistern's. A pool can have only one such snapshot, which
/// outlasts a reboot.
#[derive(Clone, Serialize, Deserialize)]
struct Reservation {
    /// The pool's name in device-mapper.
    pool: String,
}

impl Document for Reservation {
    const VERSION: u32 = 1;
}

pub struct ThinMetadata {
    directory: PathBuf,
    locks: Locks,
}

struct Thin {
    pool: Device,
    number: String,
}

impl ThinMetadata {
    /// Opens the directory of reservations, and creates it if it is missing. Blocks.
    pub fn open(directory: PathBuf) -> Result<Self> {
        document::open_directory(&directory)?;
        Ok(Self { directory, locks: Locks::default() })
    }

    /// What is wrong with the notes that cannot be read. Blocks.
    pub fn unreadable(&self) -> Result<Vec<HostError>> {
        Ok(document::unreadable::<Reservation>(&self.directory)?)
    }

    /// Releases the metadata snapshots that a killed agent had reserved. An inactive pool's is released
    /// at its next use.
    pub async fn release_all(&self) -> Result<()> {
        let directory = self.directory.clone();
        let notes = blocking(move || document::read_all::<Reservation>(&directory)).await?;
        // A damaged note is dealt with when its pool is next read.
        for Reservation { pool } in notes.into_iter().filter_map(|(_, note)| note.ok()) {
            let _lock = self.locks.acquire(&pool).await?;
            self.release(&pool).await?;
        }
        Ok(())
    }

    /// The blocks of `device`, or those that differ from `base`. `None` if the metadata cannot tell: the two are in
    /// different pools, or one has an external origin. The caller must not cancel this future.
    pub async fn extents(&self, device: &Device, base: Option<&Device>) -> Result<Option<Extents>> {
        let Some(target) = Thin::of(device).await? else { return Ok(None) };
        let left = match base {
            Some(base) => Thin::of(base).await?.filter(|base| base.pool == target.pool).map(|base| base.number),
            None => Some(target.number.clone()),
        };
        let Some(left) = left else { return Ok(None) };
        let table = table(&target.pool).await?;
        let (named, scratch) = (target.pool.clone(), self.directory.join(format!("{}.draft", random_token())));
        let (name, output) =
            blocking::<_, StorageError>(move || Ok((named.mapper_name(), unlinked_file(&scratch)?))).await?;
        let metadata = table.get(3).filter(|_| table[2] == "thin-pool").and_then(|number| mapped(number));
        let (Some(pool), Some(metadata)) = (name, metadata) else { return Ok(None) };

        let _lock = self.locks.acquire(&pool).await?;
        self.reserve(&pool).await?;
        let delta = THIN_DELTA.command().deadline(DEADLINE).dying_with_us();
        let delta = delta.args(["--metadata-snap", "--snap1", &left, "--snap2", &target.number]).arg(metadata.path());
        let outcome = async { delta.query_into(output.try_clone().doing("make a scratch file")?).await }.await;
        self.release(&pool).await?;
        outcome?;
        Ok(Some(if base.is_some() { Extents::Changed(output) } else { Extents::Mapped(output) }))
    }

    async fn reserve(&self, pool: &str) -> Result<()> {
        self.release(pool).await?;
        if is_reserved(pool).await? {
            return Err(ModelError::Waiting(format!(
                "another program to release the metadata snapshot of {pool}; if none is running, run \
                 `dmsetup message {pool} 0 release_metadata_snap`"
            ))
            .into());
        }
        let (path, note) = (self.note(pool), Reservation { pool: pool.into() });
        blocking(move || document::write(&path, &note)).await?;
        let reserved = message(pool, "reserve_metadata_snap").await;
        if let Err(HostError::Command { .. }) = reserved {
            self.forget(pool).await?;
        }
        Ok(reserved?)
    }

    async fn release(&self, pool: &str) -> Result<()> {
        let path = self.note(pool);
        // The note is named after its pool, so even a damaged one says enough.
        if !blocking(move || path.try_exists().doing("look for a note")).await? {
            return Ok(());
        }
        if is_reserved(pool).await? {
            message(pool, "release_metadata_snap").await?;
        }
        self.forget(pool).await
    }

    async fn forget(&self, pool: &str) -> Result<()> {
        let path = self.note(pool);
        Ok(blocking(move || document::remove::<Reservation>(&path)).await?)
    }

    fn note(&self, pool: &str) -> PathBuf {
        self.directory.join(format!("{}.json", digest(&[pool])))
    }
}

impl Thin {
    /// Reads a thin device's table: `START LENGTH thin POOL NUMBER`. `None` for other devices, or if an
    /// external origin follows.
    async fn of(device: &Device) -> Result<Option<Self>> {
        Ok(match table(device).await?.as_slice() {
            [_, _, kind, pool, number] if kind == "thin" => {
                mapped(pool).map(|pool| Self { pool, number: number.clone() })
            }
            _ => None,
        })
    }
}

async fn table(device: &Device) -> Result<Vec<String>> {
    let table = DMSETUP.command().arg("table").arg(device.path()).query().await?;
    Ok(table.split_whitespace().map(String::from).collect())
}

/// The device-mapper device that has the number `MAJOR:MINOR`.
fn mapped(number: &str) -> Option<Device> {
    Device::at(Path::new(&format!("dm-{}", number.split_once(':')?.1)))
}

/// Whether the pool has a metadata snapshot, which the seventh word of its status says.
async fn is_reserved(pool: &str) -> Result<bool> {
    let status = DMSETUP.command().args(["status", "--noflush", pool]).query().await?;
    let held =
        status.split_whitespace().nth(6).ok_or_else(|| HostError::unreadable(format!("pool {pool}"), status.trim()))?;
    Ok(held != "-")
}

async fn message(pool: &str, text: &str) -> Result<(), HostError> {
    DMSETUP.command().args(["message", pool, "0", text]).run().await.map(drop)
}

/// Creates a file and unlinks it, so that it goes when it is closed.
fn unlinked_file(path: &Path) -> Result<File, HostError> {
    let file = File::options().read(true).write(true).create_new(true).open(path);
    file.and_then(|file| fs::remove_file(path).map(|()| file)).doing("make a scratch file")
}

//! LUKS2, through `cryptsetup`. A passphrase reaches it through a file in memory, never an argument or a disk.

pub mod header;
pub mod mapping;
pub mod tool;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::{
    header::{Header, SlotNumber},
    tool::{CRYPTSETUP, without_udev},
};
use super::{
    command::Command,
    error::{HostError, Result},
    memory_files::MemoryFiles,
};
use crate::work::stop::Stop;

/// The memory, in KiB, that all the hashing of passphrases may take at once. A hash that needs more runs alone.
const HASHING_BUDGET: u32 = 128 << 10;
static HASHING: Semaphore = Semaphore::const_new(HASHING_BUDGET as usize);
static REENCRYPTING: Semaphore = Semaphore::const_new(2);

const WRONG_PASSPHRASE: &str = "exit status: 2";
const STOP_POLL: Duration = Duration::from_secs(1);

/// The cost of Argon2id in new key slots. Given outright, it also saves cryptsetup's benchmark of several seconds.
#[derive(Clone, Copy)]
pub struct Cost {
    pub memory_kib: u32,
    pub passes: u32,
}

/// Waits until a hash of `memory_kib` may run.
pub async fn hashing_turn(memory_kib: u32) -> Option<SemaphorePermit<'static>> {
    HASHING.acquire_many(memory_kib.min(HASHING_BUDGET)).await.ok()
}

/// A device with a LUKS2 header, and that header as it was last read.
#[derive(Clone)]
pub struct Luks {
    path: PathBuf,
    pub header: Header,
}

impl Luks {
    /// Reads the header of a device or an image file, and writes nothing. `None` if it has no LUKS2 header.
    pub async fn read(path: &Path) -> Result<Option<Self>> {
        // With locks, cryptsetup would mend a damaged copy of the header, even in a snapshot.
        let dump = cryptsetup("luksDump").args(["--type", "luks2", "--dump-json-metadata", "--disable-locks"]);
        match dump.arg(path).query().await {
            Err(HostError::Command { output, .. }) if output.contains("not a valid LUKS") => Ok(None),
            dumped => {
                let header = serde_json::from_str(&dumped?);
                let header = header.map_err(|error| HostError::unreadable("its LUKS2 header", error))?;
                Ok(Some(Self { path: path.into(), header }))
            }
        }
    }

    /// Writes a new header, with a new data key. Whatever the device held is lost.
    pub async fn format(path: &Path, passphrase: &str, header_size: u64, sector_size: u64, cost: Cost) -> Result<()> {
        let (mut keys, _turn) = (MemoryFiles::default(), hashing_turn(cost.memory_kib).await);
        let format = cryptsetup("luksFormat")
            .args(["--type", "luks2", "--cipher", "aes-xts-plain64", "--key-size", "512"])
            .args(["--offset", &(header_size / 512).to_string(), "--sector-size", &sector_size.to_string()]);
        with_cost(format, cost).args(["--key-file", &keys.add(passphrase)?]).arg(path).run().await.map(drop)
    }

    /// Maps the plaintext as `name`. False if the passphrase opens no slot.
    pub async fn open(&self, name: &str, passphrase: &str) -> Result<bool> {
        // With the key in the mapping's own table, growth needs no passphrase and closing leaves nothing behind.
        let open = cryptsetup("open").args(["--disable-keyring", "--allow-discards"]).arg(&self.path).arg(name);
        is_accepted(self.run_with(passphrase, open).await)
    }

    /// Whether the passphrase opens `slot`, or without one any slot.
    pub async fn accepts(&self, passphrase: &str, slot: Option<SlotNumber>) -> Result<bool> {
        let test = cryptsetup("open").args(["--test-passphrase", "--disable-keyring"]).arg(&self.path);
        is_accepted(self.run_with(passphrase, test.args(slot.map(|slot| format!("--key-slot={slot}")))).await)
    }

    /// Adds a slot for `new`, and returns its number. `old` must open another.
    pub async fn add_slot(&mut self, old: &str, new: &str, cost: Cost) -> Result<SlotNumber> {
        let full = || HostError::unreadable("its LUKS2 header", "all 32 key slots are taken");
        let (slot, mut keys) = (self.header.free_slot().ok_or_else(full)?, MemoryFiles::default());
        let add = with_cost(cryptsetup("luksAddKey"), cost).arg(format!("--new-key-slot={slot}"));
        self.change(old, add.arg(&self.path).arg(keys.add(new)?)).await.map(|()| slot)
    }

    /// Wipes a slot. cryptsetup first checks that `remaining` opens another.
    pub async fn remove_slot(&mut self, slot: SlotNumber, remaining: &str) -> Result<()> {
        self.change(remaining, cryptsetup("luksKillSlot").arg(&self.path).arg(slot.to_string())).await
    }

    pub async fn set_token(&self, number: u8, token: &Value) -> Result<()> {
        let mut files = MemoryFiles::default();
        let import = cryptsetup("token").args(["import", "--token-replace", &format!("--token-id={number}")]);
        import.args(["--json-file", &files.add(&token.to_string())?]).arg(&self.path).run().await.map(drop)
    }

    /// Begins a change of the data key. Only the passphrase of `slot` will open the device afterwards.
    pub async fn begin_reencryption(&mut self, slot: SlotNumber, passphrase: &str, cost: Cost) -> Result<()> {
        let begin = with_cost(cryptsetup("reencrypt"), cost).args(["--init-only", &format!("--key-slot={slot}")]);
        self.change(passphrase, begin.arg(&self.path)).await
    }

    /// Rewrites what is left under the old data key. The device must be closed. Safe to cut short at any time.
    pub async fn finish_reencryption(&mut self, passphrase: &str, stop: &Stop) -> Result<()> {
        let _turn = REENCRYPTING.acquire().await;
        // The header's checksums tell which sectors of an interrupted step were rewritten. That step may be the last.
        self.rewrite(passphrase, cryptsetup("repair"), stop).await?;
        if self.header.is_reencrypting() {
            // Small steps bound the memory, and the repair, which syncs each sector by itself.
            self.rewrite(passphrase, cryptsetup("reencrypt").args(["--resume-only", "--hotzone-size=8M"]), stop)
                .await?;
        }
        Ok(())
    }

    async fn rewrite(&mut self, passphrase: &str, command: Command, stop: &Stop) -> Result<()> {
        let stopped = async {
            stop.due(STOP_POLL).await;
            HostError::Io { action: "change the data key".into(), cause: std::io::ErrorKind::Interrupted.into() }
        };
        let mut keys = MemoryFiles::default();
        let command = command.args(["--key-file", &keys.add(passphrase)?]).arg(&self.path);
        command.deadline(Duration::MAX).dying_with_us().run_unless(stopped).await?;
        self.reread().await
    }

    async fn change(&mut self, passphrase: &str, command: Command) -> Result<()> {
        self.run_with(passphrase, command).await?;
        self.reread().await
    }

    async fn reread(&mut self) -> Result<()> {
        *self = Self::read(&self.path).await?.ok_or_else(|| HostError::unreadable("its LUKS2 header", "it is gone"))?;
        Ok(())
    }

    async fn run_with(&self, passphrase: &str, command: Command) -> Result<()> {
        let (mut keys, _turn) = (MemoryFiles::default(), hashing_turn(self.header.memory_to_open()).await);
        command.args(["--key-file", &keys.add(passphrase)?]).run().await.map(drop)
    }
}

fn cryptsetup(action: &str) -> Command {
    without_udev(CRYPTSETUP).args([action, "--batch-mode"]).deadline(Duration::from_mins(5))
}

fn with_cost(command: Command, Cost { memory_kib, passes }: Cost) -> Command {
    let figures = [format!("--pbkdf-memory={memory_kib}"), format!("--pbkdf-force-iterations={passes}")];
    command.args(["--pbkdf=argon2id", "--pbkdf-parallel=1"]).args(figures)
}

fn is_accepted(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(HostError::Command { status, .. }) if status == WRONG_PASSPHRASE => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

//! The agent's own mounts of exports, which are kept so that creating a volume costs no mount.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use tokio::sync::Semaphore;

use crate::{
    host::{
        dir::Dir,
        error::{HostError, IoContext},
        mount,
    },
    model::{
        id::{digest, random_token},
        mount_options::MountOptions,
        nfs::{Export, NfsDirectory},
    },
    storage::{
        error::{Result, StorageError},
        mount::mount_nfs,
    },
    work::tasks::{blocking, locked},
};

/// How much work of each kind runs on one export at once, which also limits the threads that a dead server can block.
const CALLS_PER_KIND: usize = 8;

/// The options of the agent's own mounts; pods' mounts keep the class's. The agent's work can all be repeated, so its
/// mounts give up on a dead server instead of hanging, and never trust a cached "no such file".
const OWN_OPTIONS: [&str; 5] = ["soft", "timeo=100", "retrans=2", "nolock", "lookupcache=positive"];
const REPLACED_OPTIONS: [&str; 8] = ["ro", "hard", "softerr", "timeo", "retrans", "lock", "lookupcache", "context"];

pub struct Exports {
    scratch: PathBuf,
    known: Mutex<HashMap<String, Arc<Mounted>>>,
}

struct Mounted {
    root: tokio::sync::Mutex<Option<Arc<Dir>>>,
    turns: [Semaphore; 3],
}

/// Each kind of work has turns of its own, so that long work holds up none of another kind.
#[derive(Clone, Copy)]
pub enum Work {
    /// A few calls to the server.
    Brief,
    Copy,
    Removal,
}

impl Exports {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, known: Mutex::default() }
    }

    /// Runs brief `work` on the root of the directory's export.
    pub async fn with_root<T: Send + 'static>(
        &self,
        directory: &NfsDirectory,
        work: impl FnOnce(&Dir, &NfsDirectory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_root_for(Work::Brief, directory, work).await
    }

    pub async fn with_root_for<T: Send + 'static>(
        &self,
        kind: Work,
        directory: &NfsDirectory,
        work: impl FnOnce(&Dir, &NfsDirectory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (source, options) = how_to_mount(&directory.export());
        let key = digest(&[&source, &options.joined()]);
        let new = || {
            Arc::new(Mounted {
                root: tokio::sync::Mutex::default(),
                turns: std::array::from_fn(|_| Semaphore::new(CALLS_PER_KIND)),
            })
        };
        let export = locked(&self.known).entry(key.clone()).or_insert_with(new).clone();

        let _turn = export.turns[kind as usize].acquire().await;
        let root = {
            let mut slot = export.root.lock().await;
            match &*slot {
                Some(root) => root.clone(),
                None => slot.insert(Arc::new(self.open(&key, &source, &options).await?)).clone(),
            }
        };
        let directory = directory.clone();
        let outcome = blocking(move || work(&root, &directory)).await;
        if matches!(outcome, Err(StorageError::Host(HostError::Io { .. }))) {
            // The handle may be stale. Closing it unmounts, which can block.
            let stale = export.root.lock().await.take();
            tokio::task::spawn_blocking(|| drop(stale));
        }
        outcome
    }

    /// Opens the export through a new mount, with nothing cached. Pods on this node write through other superblocks,
    /// and since they are the same client, the server never tells a long-lived mount that its cache is stale.
    pub async fn fresh_root(&self, export: &Export) -> Result<Dir> {
        let (source, options) = how_to_mount(export);
        self.open(&random_token(), &source, &options).await
    }

    /// Mounts the export, opens its root, and detaches the mount. The mount then lasts exactly as long as the handle,
    /// and an `rm -rf` of the state directory cannot reach the export.
    async fn open(&self, key: &str, source: &str, options: &MountOptions) -> Result<Dir> {
        let point = self.scratch.join(key);
        let made = point.clone();
        blocking(move || {
            mount::clear_scratch(&made).and_then(|()| fs::create_dir(&made).doing("create a mount point"))
        })
        .await?;
        let mounted = mount_nfs(source, &point, options).await;
        let action = format!("open {source}");
        blocking(move || {
            let root = mounted.and_then(|()| Ok(Dir::open(&point).doing(action)?));
            mount::clear_scratch(&point)?;
            root
        })
        .await
    }
}

fn how_to_mount(export: &Export) -> (String, MountOptions) {
    let options = export.mount_options.clone().without(&REPLACED_OPTIONS);
    (export.source(), OWN_OPTIONS.into_iter().fold(options, MountOptions::with_default))
}

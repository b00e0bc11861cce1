//! What a role needs before it can start: its state directory, its config and its cluster.

use std::{
    fs::{self, File, TryLockError},
    io::Read,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::args::ClusterArgs;
use crate::{
    model::{
        claim::ClaimName,
        config::{MAX_CONFIG_BYTES, PoolConfig, parse::pools_of},
    },
    store::kubernetes::KubernetesStore,
};

/// A state directory that no other Cistern process is using.
pub struct StateDir {
    pub path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let context = || format!("cannot use the state directory {}", path.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(context)?;
        let lock = File::create(path.join("lock")).with_context(context)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another cistern is using {}; give each its own --state-dir", path.display())
            }
            outcome => outcome.with_context(context)?,
        }
        Ok(Self { path: fs::canonicalize(path).with_context(context)?, _lock: lock })
    }
}

pub fn read_config(path: &Path, node: &str) -> Result<Vec<PoolConfig>> {
    read_file(path, |text| pools_of(node, text))
}

/// A name with no namespace is in the one that kubectl would use.
pub fn claim_name(client: &Client, text: &str) -> Result<ClaimName> {
    let whole = if text.contains('/') { text.into() } else { format!("{}/{text}", client.default_namespace()) };
    ClaimName::parse(&whole)
        .ok_or_else(|| anyhow!("{text:?} is not a claim's name, or a namespace, a slash and a name"))
}

pub fn read_file<T, E>(path: &Path, parse: impl Fn(&str) -> Result<T, E>) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_CONFIG_BYTES, "it is larger than 1 MiB");
        let text = String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save it in that encoding"))?;
        Ok(parse(&text)?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

pub fn host_name() -> Result<String> {
    let name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    super::args::values::plain_name::<253>(&name)
        .map_err(|_| anyhow!("the host name {name:?} cannot name a node; pass --node-id"))
}

impl ClusterArgs {
    pub async fn connect_to_installation(&self) -> Result<(Client, Arc<KubernetesStore>)> {
        self.connect_as_node(Vec::new()).await
    }

    pub async fn connect_as_node(&self, topology_labels: Vec<String>) -> Result<(Client, Arc<KubernetesStore>)> {
        let client = self.connect().await?;
        let store = KubernetesStore::new(client.clone(), topology_labels);
        store.check_installation().await?;
        Ok((client, store))
    }

    pub async fn connect(&self) -> Result<Client> {
        let hint = "cannot find the cluster; set KUBECONFIG, or run in a pod with a service account";
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context(hint)?,
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Client::try_from(config).context(hint)
    }
}

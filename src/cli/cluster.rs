//! The flags that choose a cluster, and the connection to it.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::args::values::plain_name;
use crate::{
    admin::tenant_view::is_tenant,
    backup::target::Targets,
    controller::provision::{Provisioner, backups::Backups, tenants::Tenants},
    model::claim::ClaimName,
    store::kubernetes::KubernetesStore,
    work::tasks::Tasks,
};

#[derive(Args)]
#[command(next_help_heading = "Cluster options")]
pub struct ClusterArgs {
    /// The kubeconfig file; by default KUBECONFIG, ~/.kube/config or the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in it
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the claims; by default the context's
    #[arg(long, short, global = true, value_name = "NS", value_parser = plain_name::<63>)]
    pub namespace: Option<String>,
}

impl ClusterArgs {
    /// Connects, and fails unless Cistern is installed in the cluster.
    pub async fn connect_to_installation(&self) -> Result<(Client, Arc<KubernetesStore>)> {
        self.connect_as_node(Vec::new(), None).await
    }

    /// Connects for a command that tenants can run too. A tenant gets no store.
    pub async fn connect_as_reader(&self) -> Result<(Client, Option<Arc<KubernetesStore>>)> {
        let client = self.connect().await?;
        let store = KubernetesStore::new(client.clone(), Vec::new(), None);
        match store.check_installation().await {
            Err(_) if is_tenant(&client).await => Ok((client, None)),
            checked => Ok((client, Some(checked.map(|()| store)?))),
        }
    }

    /// Connects, and fills the store's caches of records and nodes, for a command that waits on agents.
    pub async fn connect_and_follow(&self) -> Result<(Client, Arc<KubernetesStore>)> {
        let (client, store) = self.connect_to_installation().await?;
        let tasks = Tasks::default();
        for synced in store.follow_records(&tasks, None).into_iter().chain(store.follow_nodes(&tasks)) {
            synced.await?;
        }
        Ok((client, store))
    }

    /// Connects as `connect_and_follow` does, for a command that creates records as the controller would.
    pub async fn connect_as_provisioner(&self) -> Result<(Client, Arc<Provisioner>)> {
        let (client, store) = self.connect_and_follow().await?;
        let provisioner = Provisioner::new(
            Backups::new(store, Targets::for_command(Vec::new()), None),
            Some(Tenants::for_command(client.clone())),
            false,
        );
        Ok((client, provisioner))
    }

    pub async fn connect_as_node(
        &self,
        topology_labels: Vec<String>,
        leg_node: Option<String>,
    ) -> Result<(Client, Arc<KubernetesStore>)> {
        let client = self.connect().await?;
        let store = KubernetesStore::new(client.clone(), topology_labels, leg_node);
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

/// Parses `[NAMESPACE/]NAME`. A name with no namespace is in the one that kubectl would use.
pub fn claim_name(client: &Client, text: &str) -> Result<ClaimName> {
    let whole = if text.contains('/') { text.into() } else { format!("{}/{text}", client.default_namespace()) };
    ClaimName::parse(&whole)
        .ok_or_else(|| anyhow!("{text:?} is not a claim's name, or a namespace, a slash and a name"))
}

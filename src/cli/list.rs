//! `cistern pools`, `volumes`, `snapshots`, `shares`, `passphrases` and `disks`.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use kube::Client;

use super::{
    args::commands::{DisksArgs, ListArgs, PassphrasesArgs, SortBy},
    cluster::ClusterArgs,
    config_file::read_own_config,
    console::{self, Colour},
    table::{Cell, plain, show, size},
};
use crate::{
    admin::{
        passphrases::{Need, PassphraseRow, Source, passphrase_rows},
        tenant_view::tenant_rows,
    },
    csi::inventory_client::inventory_at,
    inventory::{
        Inventory,
        rows::{Listing, PoolRow, pool_rows, volume_rows},
        shared_volumes::shared_volumes,
    },
    model::{
        passphrase::{Passphrases, SECRET_KEYS, Secret},
        row::VolumeRow,
        size::Bytes,
    },
    node::disk_preview::{DiskRow, preview},
    storage::lvm::executor::Lvm,
    store::kubernetes::KubernetesStore,
};

const BAR_WIDTH: usize = 10;

pub async fn pools(cluster: &ClusterArgs, args: ListArgs) -> Result<()> {
    let inventory = if let Some(socket) = &args.endpoint {
        inventory_at(socket).await?
    } else {
        let (client, store) = cluster.connect_as_reader().await?;
        let store = store.context("pools have no namespace, and only administrators may list them")?;
        Inventory::without_claims(&client, &*store).await?
    };
    let mut rows = pool_rows(&inventory);
    narrow(&mut rows, &args, |row| (Some(&row.node), Some(&row.pool)), |row| (row.size, row.used_percent));
    let cells = |row: &PoolRow| {
        vec![
            plain(Some(&row.node)),
            plain(Some(format!("{}{}", row.pool, if row.default { " (default)" } else { "" }))),
            size(row.size),
            bar(row.used_percent),
            size(Some(row.available)),
            match (&row.problem, row.wiping) {
                (None, wiping) if wiping > Bytes(0) => {
                    (format!("Ready, wiping {}", wiping.roughly()), Some(Colour::Green))
                }
                (problem, _) => health("Ready", problem.as_deref()),
            },
            bar(row.metadata_percent),
            plain(Some(row.volumes)),
        ]
    };
    let heading = ["NODE", "POOL", "SIZE", "USED", "AVAILABLE", "HEALTH", "METADATA", "VOLUMES"];
    show(&rows, args.output, (&heading, 2), cells, "No pools found.")?;
    console::warn(&inventory.damage());
    Ok(())
}

/// Where the rows of volumes come from.
pub enum Lister {
    Standalone(PathBuf),
    Administrator(Client, Arc<KubernetesStore>),
    Tenant(Client),
}

impl Lister {
    pub async fn connect(cluster: &ClusterArgs, args: &ListArgs) -> Result<Self> {
        if let Some(socket) = &args.endpoint {
            return Ok(Self::Standalone(socket.clone()));
        }
        Ok(match cluster.connect_as_reader().await? {
            (client, Some(store)) => Self::Administrator(client, store),
            (client, None) => Self::Tenant(client),
        })
    }

    /// The namespace that the listing keeps to, if any.
    fn namespace(&self, args: &ListArgs) -> Option<&str> {
        let (Self::Administrator(client, _) | Self::Tenant(client)) = self else { return None };
        (!args.all_namespaces).then(|| client.default_namespace())
    }

    pub async fn rows(&self, args: &ListArgs, listing: Listing) -> Result<Vec<VolumeRow>> {
        let namespace = self.namespace(args);
        let mut rows = match self {
            Self::Standalone(socket) => volume_rows(&inventory_at(socket).await?, listing, &[]),
            Self::Administrator(client, store) => {
                let shared = if listing == Listing::Shares { shared_volumes(client).await? } else { Vec::new() };
                volume_rows(&Inventory::of_cluster(client, &**store).await?, listing, &shared)
            }
            Self::Tenant(client) => {
                let (rows, warning) = tenant_rows(client, namespace, listing).await?;
                console::warn(warning.as_slice());
                rows
            }
        };
        rows.retain(|row| namespace.is_none() || row.namespace.as_deref() == namespace);
        narrow(&mut rows, args, |row| (row.node.as_ref(), row.place.as_ref()), |row| (row.size, row.used_percent));
        Ok(rows)
    }
}

pub async fn volumes(cluster: &ClusterArgs, args: ListArgs, listing: Listing) -> Result<()> {
    let lister = Lister::connect(cluster, &args).await?;
    let (rows, namespace) = (lister.rows(&args, listing).await?, lister.namespace(&args));

    // A standalone driver has no claims, and a claim can have many snapshots.
    let has_claims = args.endpoint.is_none();
    let is_named = !has_claims || listing == Listing::Snapshots;
    let is_shown =
        [has_claims && namespace.is_none(), has_claims, is_named, true, true, listing != Listing::Snapshots, true];
    let shown = || is_shown.into_iter().chain([!is_named, true, true]);
    let names = ["NAMESPACE", "CLAIM", "NAME", "NODE", "SIZE", "USED", "HEALTH", "NAME", "PLACE", "ID"];
    let heading: Vec<&str> = names.into_iter().zip(shown()).filter_map(|(name, shown)| shown.then_some(name)).collect();
    let cells = |row: &VolumeRow| {
        let name = || plain(Some(&row.name).filter(|name| !name.is_empty()));
        let all = [
            plain(row.namespace.as_ref()),
            plain(row.claim.as_ref()),
            name(),
            plain(row.node.as_ref()),
            size(row.size),
            bar(row.used_percent),
            health(&row.state, row.problem.as_deref()),
            name(),
            plain(row.place.as_ref()),
            plain(row.id.as_ref()),
        ];
        all.into_iter().zip(shown()).filter_map(|(cell, shown)| shown.then_some(cell)).collect()
    };
    let nothing = namespace.map_or_else(|| "None found.".into(), |name| format!("None found in namespace {name}."));
    show(&rows, args.output, (&heading, if is_named { 2 } else { 3 }), cells, &nothing)
}

pub async fn passphrases(
    cluster: &ClusterArgs,
    PassphrasesArgs { list: args, secret_dir }: PassphrasesArgs,
) -> Result<()> {
    let (inventory, client) = read(cluster, &args).await?;
    let source = match (secret_dir, &client) {
        (Some(directory), _) => Source::Given(read_secret(&directory)?),
        (None, Some(client)) => Source::Cluster(client),
        (None, None) => bail!("a standalone driver has no Secrets; give the passphrases with --secret-dir"),
    };
    let namespace = client.as_ref().map(kube::Client::default_namespace).filter(|_| !args.all_namespaces);
    let encrypted = inventory.records.iter().filter(|record| record.encryption().is_some());
    let records: HashMap<_, _> = encrypted.map(|record| (record.id(), &**record)).collect();
    let mut listed: Vec<_> = [Listing::Volumes, Listing::Snapshots]
        .into_iter()
        .flat_map(|listing| volume_rows(&inventory, listing, &[]))
        .filter(|row| namespace.is_none() || row.namespace.as_deref() == namespace)
        .filter_map(|row| records.get(row.id.as_ref()?).map(|record| (row, *record)))
        .collect();
    narrow(
        &mut listed,
        &args,
        |(row, _)| (row.node.as_ref(), row.place.as_ref()),
        |(row, _)| (row.size, row.used_percent),
    );
    let cells = |row: &PassphraseRow| {
        let (need, colour) = match row.needs {
            Need::Current => ("current".into(), Colour::Green),
            Need::None => ("none yet".into(), Colour::Green),
            Need::Previous => (format!("previous {}", row.previous.unwrap_or_default()), Colour::Yellow),
            Need::Unknown => ("unknown".into(), Colour::Yellow),
            Need::Missing => ("not in the Secret".into(), Colour::Red),
        };
        vec![
            plain(row.volume.namespace.as_ref()),
            plain(row.volume.claim.as_ref()),
            plain(Some(if row.is_snapshot { "snapshot" } else { "volume" })),
            plain(Some(&row.volume.name)),
            plain(row.secret.as_ref()),
            (row.note.as_ref().map_or_else(|| need.clone(), |note| format!("{need}: {note}")), Some(colour)),
            plain(row.volume.node.as_ref()),
            plain(row.volume.id.as_ref()),
        ]
    };
    let heading = ["NAMESPACE", "CLAIM", "KIND", "NAME", "SECRET", "PASSPHRASE", "NODE", "ID"];
    show(&passphrase_rows(listed, source).await, args.output, (&heading, 2), cells, "Nothing encrypted was found.")
}

/// Reads a Secret as a pod sees it: a file for each key.
fn read_secret(directory: &Path) -> Result<Secret> {
    let mut secret = Secret::default();
    for key in SECRET_KEYS.iter().flatten().filter(|key| directory.join(key).exists()) {
        let file = directory.join(key);
        secret.0.insert(
            (*key).into(),
            fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?,
        );
    }
    Passphrases::parse(&secret).map_err(|error| anyhow!("{} {error}", directory.display()))?;
    Ok(secret)
}

pub async fn disks(DisksArgs { node, host_lvm, output }: DisksArgs) -> Result<()> {
    let rows = preview(&Lvm::detect(host_lvm), &read_own_config(node)?.unwrap_or_default().pools).await?;
    let cells = |row: &DiskRow| {
        vec![
            plain(Some(row.path.display())),
            size(Some(row.size)),
            plain(Some(row.rotational)),
            plain(Some(&row.model).filter(|model| !model.is_empty())),
            plain(row.pool.as_ref()),
            (row.reason.clone(), row.would_take.then_some(Colour::Green)),
        ]
    };
    show(&rows, output, (&["DISK", "SIZE", "ROTATIONAL", "MODEL", "POOL", "WHY"], 0), cells, "No disks found.")
}

/// Filters by a row's node and pool, and sorts by its size or use. Rows without that figure come last.
fn narrow<R>(
    rows: &mut Vec<R>,
    args: &ListArgs,
    place: impl Fn(&R) -> (Option<&String>, Option<&String>),
    figures: impl Fn(&R) -> (Option<Bytes>, Option<u8>),
) {
    let matches = |wanted: Option<&String>, found: Option<&String>| wanted.is_none() || wanted == found;
    rows.retain(|row| matches(args.node.as_ref(), place(row).0) && matches(args.pool.as_ref(), place(row).1));
    match args.sort_by {
        Some(SortBy::Size) => rows.sort_by_key(|row| Reverse(figures(row).0)),
        Some(SortBy::Use) => rows.sort_by_key(|row| Reverse(figures(row).1)),
        None => {}
    }
}

async fn read(cluster: &ClusterArgs, args: &ListArgs) -> Result<(Inventory, Option<kube::Client>)> {
    if let Some(socket) = &args.endpoint {
        return Ok((inventory_at(socket).await?, None));
    }
    let (client, store) = cluster.connect_to_installation().await?;
    Ok((Inventory::of_cluster(&client, &*store).await?, Some(client)))
}

pub fn bar(percent: Option<u8>) -> Cell {
    let Some(percent) = percent else { return plain(None::<u8>) };
    let full = "#".repeat((usize::from(percent.min(100)) * BAR_WIDTH).div_ceil(100));
    let colour = match percent {
        ..80 => None,
        80..90 => Some(Colour::Yellow),
        90.. => Some(Colour::Red),
    };
    (format!("[{full:.<BAR_WIDTH$}] {percent}%"), colour)
}

fn health(state: &str, problem: Option<&str>) -> Cell {
    match (state, problem) {
        ("Ready", Some(problem)) => (problem.into(), Some(Colour::Red)),
        (_, Some(problem)) => (format!("{state}: {problem}"), Some(Colour::Red)),
        ("Ready", None) => (state.into(), Some(Colour::Green)),
        (_, None) => (state.into(), Some(Colour::Yellow)),
    }
}

//! Wires `cistern controller`: the provisioner, and each reconciler.

use std::{convert::identity, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;

use super::{Role, metrics::start_metrics};
use crate::{
    backup::target::Targets,
    cli::{
        args::roles::ControllerArgs,
        cluster::ClusterArgs,
        config_file::{read_config, read_file},
        reload,
        state_dir::StateDir,
    },
    controller::{
        annotation_edits::AnnotationEdits,
        backups::{cleanup, pruning},
        changed_blocks::{ChangeTracker, Reach},
        grants,
        growth::Growth,
        guard::LeakGuard,
        helper_cleanup::start_dropping_helpers,
        mirrors,
        node_loss::NodeLoss,
        operations::{self, context::Context},
        orphan_report, pool_events,
        provision::{Provisioner, backups::Backups, tenants::Tenants},
        replicas::{self, upkeep::Policy},
        rotation_events,
        schedules::Schedules,
        shares::{Shares, config::ShareConfig},
        tenure,
        uninstall::Uninstall,
        velero,
        volume_reports::VolumeReports,
        watchdog,
    },
    csi::server::Services,
    kube::{
        allowances::Allowances, claim_index::ClaimIndex, claims::Claims, lease::Leadership, shared_watch::SharedWatch,
        unscheduled_pods::UnscheduledPods,
    },
    transfer::tls::PeerIdentity,
    work::{locks::Locks, tasks::Tasks},
};

pub async fn start(cluster: &ClusterArgs, args: ControllerArgs, tasks: Tasks) -> Result<Role> {
    let share_config = args.share_config.map(|file| read_file(&file, ShareConfig::parse)).transpose()?;
    let config = args.config.as_deref().map(|file| read_config(file, "")).transpose()?.unwrap_or_default();
    let state = StateDir::lock(&args.common.state_dir)?;
    let (client, store) = cluster.connect_to_installation().await?;
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    tracing::info!(namespace = args.namespace, "reading records and nodes");
    let (allowances, quotas_synced) = Allowances::follow(&tasks, client.clone(), args.default_allowance);
    let (unscheduled, pods_synced) = UnscheduledPods::follow(&tasks, client.clone());
    let of_store = store.follow_records(&tasks, None).into_iter().chain(store.follow_nodes(&tasks));
    // A half-loaded view would place volumes wrongly, report no capacity and let tenants past their limits.
    for synced in of_store.chain([quotas_synced, pods_synced]) {
        synced.await?;
    }

    orphan_report::start(&tasks, client.clone(), store.clone(), metrics.clone(), args.common.orphan_grace);
    NodeLoss { client: client.clone(), store: store.clone(), finalize: args.node_finalize }.start(&tasks);
    let policy = Policy { replace_after: args.replace_legs_after, scrub_interval: args.scrub_interval };
    replicas::start(&tasks, client.clone(), args.namespace.clone(), store.clone(), policy);
    pool_events::start(&tasks, client.clone());
    rotation_events::start(&tasks, client.clone(), &*store);
    let leadership = Leadership::contend(&tasks, client.clone(), args.namespace.clone(), state.holder()?);
    Schedules::start(&tasks, client.clone(), store.clone(), leadership.clone());

    let claims = Claims::new(client.clone());
    let mut claim_watch = SharedWatch::default();
    let mut volume_watch = SharedWatch::default();
    let index = ClaimIndex::following(&mut claim_watch);
    LeakGuard::start(&tasks, claims.clone(), store.clone(), &mut claim_watch, &mut volume_watch);
    grants::start(&tasks, claims.clone(), store.clone(), &index);
    tenure::start(&tasks, claims.clone(), store.clone(), &mut volume_watch);
    AnnotationEdits { claims: claims.clone(), store: store.clone() }.start(&tasks, &index, &mut claim_watch);
    let reports = VolumeReports::new(client.clone(), store.clone(), allowances.clone());
    reports.start(&tasks, leadership.clone(), &mut volume_watch);
    claim_watch.start(&tasks, Api::<PersistentVolumeClaim>::all(client.clone()), |claim| Arc::new(claim.into()));
    volume_watch.start(&tasks, Api::all(client.clone()), identity);

    let tenants = Tenants { claims: claims.clone(), index, allowances, unscheduled, home: args.namespace.clone() };
    let targets = Targets::new(state.holder()?, config.backup_targets.clone());
    reload::follow(&tasks, args.config, config, targets.clone(), None);
    let backups = Backups::new(store.clone(), targets, None);
    cleanup::start(&tasks, store.clone(), Some(client.clone()));
    pruning::start(&tasks, backups.clone());
    velero::start(&tasks, client.clone(), store.clone());
    let provisioner = Provisioner::new(backups, Some(tenants), share_config.is_some());
    Growth { client: client.clone(), provisioner: provisioner.clone() }.start(&tasks, leadership.clone());
    let (home, locks) = (args.namespace.clone(), Locks::default());
    let context = Context { client: client.clone(), provisioner: provisioner.clone(), home, claims: locks };
    operations::start(&tasks, &Arc::new(context), &leadership);
    watchdog::start(&tasks, store.clone(), provisioner.nfs_rota());
    start_dropping_helpers(&tasks, store.clone());
    mirrors::start(&tasks, claims, store.clone(), leadership.clone(), metrics.clone());
    let uninstall = args.deployment.map(|deployment| Uninstall {
        client: client.clone(),
        namespace: args.namespace.clone(),
        deployment,
    });
    if let Some(config) = share_config {
        Shares::new(client, args.namespace, config, store.clone(), provisioner.clone(), metrics.clone())
            .start(&tasks, leadership);
    }
    let tracker = Some(ChangeTracker { store, reach: Reach::Peers(PeerIdentity::generate()?) });
    let services = Services { provisioner: Some(provisioner), tracker, ..Services::default() };
    Ok(Role { endpoint: args.common.endpoint, services, metrics, registration_dir: None, uninstall, state })
}

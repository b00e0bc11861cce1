//! Keeps a `VolumeReport` in each namespace that has volumes, in the replica that holds the lease. Tenants' listings,
//! `top` and `explain` read it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, core::PartialObjectMeta, runtime::watcher};
use serde_json::json;

use crate::{
    inventory::{
        Inventory, claim_of,
        rows::{Listing, volume_rows},
    },
    kube::{
        allowances::Allowances,
        crds::volume_report::{FORMAT_VERSION, REPORT_NAME, VolumeReport, VolumeReportSpec},
        error::Result,
        informer::inform,
        lease::Leadership,
        object::Object,
        shared_watch::SharedWatch,
        velero::EXCLUDED,
    },
    model::{claim::ClaimName, footprint::footprint, id::digest},
    store::Store,
    work::tasks::{Tasks, locked},
};

const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// Keeps what is written to etcd below about 100 kB a second, however many volumes are busy.
const PAUSE_PER_RECORD: Duration = Duration::from_millis(4);
/// Keeps a report well below the largest object that etcd takes.
const MAX_ROWS: usize = 2000;

pub struct VolumeReports {
    client: Client,
    store: Arc<dyn Store>,
    allowances: Allowances,
    /// The handle and the claim of each PersistentVolume, by its name.
    bindings: Mutex<HashMap<String, (String, ClaimName)>>,
    /// For each namespace that has a report, a digest of what this process last wrote there.
    written: Mutex<HashMap<String, String>>,
}

impl VolumeReports {
    pub fn new(client: Client, store: Arc<dyn Store>, allowances: Allowances) -> Arc<Self> {
        Arc::new(Self { client, store, allowances, bindings: Mutex::default(), written: Mutex::default() })
    }

    pub fn start(self: Arc<Self>, tasks: &Tasks, leadership: Leadership, volumes: &mut SharedWatch<PersistentVolume>) {
        let this = self.clone();
        volumes.subscribe(move |seen, volume| {
            match volume.and_then(claim_of) {
                Some(binding) => locked(&this.bindings).insert(seen.name.clone(), binding),
                None => locked(&this.bindings).remove(&seen.name),
            };
        });
        let (this, own) = (self.clone(), watcher::Config::default().fields(&format!("metadata.name={REPORT_NAME}")));
        inform(tasks, Api::<PartialObjectMeta<VolumeReport>>::all(self.client.clone()), own, move |seen, report| {
            let (mut written, namespace) = (locked(&this.written), seen.namespace.clone().unwrap_or_default());
            match report {
                Some(_) => drop(written.entry(namespace).or_default()),
                None => drop(written.remove(&namespace)),
            }
        });
        tasks.background(async move {
            let mut records = 0;
            loop {
                tokio::time::sleep(LEAST_PAUSE + PAUSE_PER_RECORD * records).await;
                if leadership.is_held() {
                    records = self.write_all().await;
                } else {
                    locked(&self.written).values_mut().for_each(String::clear);
                }
            }
        });
    }

    /// Returns the number of records.
    async fn write_all(&self) -> u32 {
        let inventory = Inventory::cached(&*self.store, locked(&self.bindings).values().cloned().collect());
        let mut reports = self.compose(&inventory);
        let mut namespaces: Vec<String> = locked(&self.written).keys().cloned().collect();
        namespaces.retain(|namespace| !reports.contains_key(namespace));
        namespaces.extend(reports.keys().cloned());
        for namespace in namespaces {
            // A namespace that is being deleted takes no report.
            if let Err(error) = self.write(&namespace, reports.remove(&namespace)).await {
                tracing::debug!("{error}");
            }
        }
        inventory.records.len().try_into().unwrap_or(u32::MAX)
    }

    fn compose(&self, inventory: &Inventory) -> BTreeMap<String, VolumeReportSpec> {
        let mut reports: BTreeMap<String, VolumeReportSpec> = BTreeMap::new();
        for row in [Listing::Volumes, Listing::Snapshots].into_iter().flat_map(|it| volume_rows(inventory, it, &[])) {
            let Some(report) = row.namespace.clone().map(|namespace| reports.entry(namespace).or_default()) else {
                continue;
            };
            if report.rows.len() < MAX_ROWS {
                report.rows.push(row);
            } else {
                report.omitted += 1;
            }
        }
        for (namespace, records) in self.store.cache().by_tenant() {
            reports.entry(namespace).or_default().stored = footprint(records.iter().map(Arc::as_ref));
        }
        for (namespace, report) in &mut reports {
            (report.format_version, report.allowance) = (FORMAT_VERSION, self.allowances.of(namespace));
        }
        reports
    }

    async fn write(&self, namespace: &str, report: Option<VolumeReportSpec>) -> Result<()> {
        let object = Object::<VolumeReport>::namespaced(&self.client, namespace, REPORT_NAME);
        let Some(spec) = report.map(|report| json!(report)) else {
            return if let Some(found) = object.get().await? {
                object.delete(&found.metadata).await.map(drop)
            } else {
                Ok(())
            };
        };
        let digest = digest(&[&spec.to_string()]);
        if locked(&self.written).get(namespace) != Some(&digest) {
            object.apply_json(json!({"metadata": {"labels": {EXCLUDED.0: EXCLUDED.1}}, "spec": spec})).await?;
            locked(&self.written).insert(namespace.into(), digest);
        }
        Ok(())
    }
}

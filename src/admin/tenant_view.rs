//! What the commands can read with a tenant's rights: the namespace's `VolumeReport`, in place of the records.

use kube::{Api, Client, api::ListParams};

use super::error::{AdminError, Result};
use crate::{
    inventory::{
        rows::{Listing, shared_volume_row},
        shared_volumes::shared_volumes_in,
    },
    kube::{
        api::list_all,
        crds::{
            self,
            volume_report::{FORMAT_VERSION, VolumeReport, VolumeReportSpec},
        },
        object::dynamic_api,
    },
    model::{id::Kind, row::VolumeRow},
};

/// Whether the API server refuses the caller the records.
pub async fn is_tenant(client: &Client) -> bool {
    let records = dynamic_api(client, &crds::resource(Kind::Local), None);
    let listed = records.list_metadata(&ListParams::default().limit(1)).await;
    matches!(listed, Err(kube::Error::Api(status)) if status.code == 403)
}

/// The reports of one namespace, or of all.
pub async fn read_reports(client: &Client, namespace: Option<&str>) -> Result<Vec<VolumeReportSpec>> {
    let api =
        namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    let reports: Vec<VolumeReport> = list_all("VolumeReports", &api, None).await?;
    if reports.iter().any(|report| report.spec.format_version != FORMAT_VERSION) {
        return Err(AdminError::Refused("the cluster has a newer Cistern; use that one".into()));
    }
    Ok(reports.into_iter().map(|report| report.spec).collect())
}

/// Returns the rows, and a warning if the reports lack some.
pub async fn tenant_rows(
    client: &Client,
    namespace: Option<&str>,
    listing: Listing,
) -> Result<(Vec<VolumeRow>, Option<String>)> {
    let reports = read_reports(client, namespace).await?;
    let omitted: usize = reports.iter().map(|report| report.omitted).sum();
    let mut rows: Vec<VolumeRow> = reports.into_iter().flat_map(|report| report.rows).collect();
    rows.retain(|row| row.id.as_ref().map_or(listing == Listing::Volumes, |id| listing.has(id)));
    if listing == Listing::Shares {
        let shared = shared_volumes_in(client, namespace).await?;
        rows.extend(shared.iter().map(|volume| shared_volume_row(volume, VolumeRow::default())));
    }
    let warning = format!("{omitted} more volumes and snapshots are shown only to administrators");
    Ok((rows, (omitted > 0).then_some(warning)))
}

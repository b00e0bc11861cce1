//! Live reads of the ResourceQuotas that limit a namespace's storage.

use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource::Quantity};
use kube::{Api, Client, ResourceExt};

use super::{api::list_all, error::Result};
use crate::model::size::Bytes;

const ALL_CLASSES: &str = "requests.storage";
const ONE_CLASS: &str = ".storageclass.storage.k8s.io/requests.storage";

pub struct StorageQuota {
    pub name: String,
    /// The StorageClass whose claims it counts; `None` if it counts all.
    pub class: Option<String>,
    pub hard: Bytes,
    /// The sum of the claims' own sizes, bound or not.
    pub used: Bytes,
}

pub async fn storage_quotas(client: &Client, namespace: &str) -> Result<Vec<StorageQuota>> {
    let quotas = list_all("quotas", &Api::<ResourceQuota>::namespaced(client.clone(), namespace), None).await?;
    Ok(quotas.iter().flat_map(limits_of).collect())
}

fn limits_of(quota: &ResourceQuota) -> impl Iterator<Item = StorageQuota> {
    quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()).filter_map(|(resource, hard)| {
        let class = if resource == ALL_CLASSES { None } else { Some(resource.strip_suffix(ONE_CLASS)?.into()) };
        let used = quota.status.as_ref().and_then(|status| status.used.as_ref()?.get(resource));
        Some(StorageQuota { name: quota.name_any(), class, hard: bytes(hard), used: used.map_or(Bytes(0), bytes) })
    })
}

/// The API server writes 1.4Gi in thousandths, and keeps an exponent. It has checked the text, so what cannot be read is too large.
pub fn bytes(Quantity(text): &Quantity) -> Bytes {
    let (number, scale) = text.strip_suffix('m').map_or((text.as_str(), 1.0), |number| (number, 1000.0));
    text.parse().unwrap_or_else(|_| number.parse().map_or(Bytes::MAX, |number: f64| Bytes(1).times(number / scale)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_quantity_is_read() {
        let read = ["400Mi", "5G", "2e9", "1536000m", "9Ei"].map(|text| bytes(&Quantity(text.into())));
        assert_eq!(read, [Bytes(400 << 20), Bytes(5_000_000_000), Bytes(2_000_000_000), Bytes(1536), Bytes::MAX]);
    }
}

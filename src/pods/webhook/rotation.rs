//! Renews the webhook's certificates, and keeps the Secret, the API server's CA bundle and the listener in step.

use std::{sync::Arc, time::Duration};

use axum_server::tls_rustls::RustlsConfig;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{Client, runtime::watcher};
use serde_json::json;
use tokio::{sync::Notify, time::timeout};

use super::certificate::{Certificates, Pair};
use crate::{
    host::error::IoContext,
    kube::{
        informer::inform,
        object::{Object, ObjectKind, dynamic_api, resource_of},
    },
    model::error::ModelError,
    pods::error::Result,
    work::{clock, tasks::Tasks},
};

/// The name of the webhook's Service, Secret and MutatingWebhookConfiguration, all of which the chart makes.
const NAME: &str = "cistern-webhook";
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_mins(1);

pub struct Rotation {
    client: Client,
    namespace: String,
}

impl Rotation {
    pub fn new(client: Client, namespace: String) -> Self {
        Self { client, namespace }
    }

    /// Waits until a certificate is in the CA bundle, and returns a TLS configuration that is then kept up to date.
    pub async fn start(self, tasks: &Tasks) -> Result<RustlsConfig> {
        let Pair { certificate, key, .. } = self.current_pair().await;
        let tls = RustlsConfig::from_pem(certificate.into(), key.into()).await.doing("use the certificate")?;

        // Applying the chart again may clear the bundle.
        let changed = Arc::new(Notify::new());
        let (woken, own) = (changed.clone(), watcher::Config::default().fields(&format!("metadata.name={NAME}")));
        let configurations = dynamic_api(&self.client, &resource_of::<MutatingWebhookConfiguration>(), None);
        inform(tasks, configurations, own, move |_, _| woken.notify_one());
        let served = tls.clone();
        tasks.background(async move {
            loop {
                drop(timeout(CHECK_INTERVAL, changed.notified()).await);
                let Pair { certificate, key, .. } = self.current_pair().await;
                if let Err(error) = served.reload_from_pem(certificate.into(), key.into()).await {
                    tracing::warn!("keeping the old certificate: {error}");
                }
            }
        });
        Ok(tls)
    }

    /// Retries `reconcile` until it succeeds.
    async fn current_pair(&self) -> Pair {
        loop {
            match self.reconcile().await {
                Ok(pair) => return pair,
                Err(error) => tracing::warn!("cannot renew the certificate: {error}"),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Rotates the certificates if they are due, publishes their bundle, and returns the pair to serve.
    async fn reconcile(&self) -> Result<Pair> {
        let secret = Object::<Secret>::namespaced(&self.client, &self.namespace, NAME);
        // Untyped, because the patch replaces the whole list of webhooks, and must keep fields of later Kubernetes versions.
        let configuration = Object::dynamic(&self.client, resource_of::<MutatingWebhookConfiguration>(), None, NAME);
        // The configuration is read first, so a bundle written on this read cannot replace one from a later Secret.
        let registered = read_from_chart(&configuration).await?;
        let found = read_from_chart(&secret).await?;
        let stored = found.data.as_ref().and_then(|data| data.get(Certificates::KEY));
        let stored: Option<Certificates> = stored.and_then(|bytes| serde_json::from_slice(&bytes.0).ok());
        let certificates =
            Certificates::renew(stored.clone(), &format!("{NAME}.{}.svc", self.namespace), clock::now())?;
        if stored.as_ref() != Some(&certificates) {
            let bytes = ByteString(json!(certificates).to_string().into());
            secret.patch(&found.metadata, json!({"data": {Certificates::KEY: bytes}})).await?;
        }
        let mut webhooks = registered.data["webhooks"].clone();
        for webhook in webhooks.as_array_mut().into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] = json!(ByteString(certificates.bundle().into()));
        }
        if webhooks != registered.data["webhooks"] {
            configuration.patch(&registered.metadata, json!({"webhooks": webhooks})).await?;
        }
        Ok(certificates.current)
    }
}

async fn read_from_chart<K: ObjectKind>(object: &Object<K>) -> Result<K> {
    object.get().await?.ok_or_else(|| ModelError::Waiting(format!("the chart's {object}")).into())
}

//! The webhook that gives annotated pods their shared volumes. It only reads: the controller makes their claims.

mod certificate;
mod inject;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::post,
};
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret};
use kube::{Client, runtime::watcher};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::timeout};

use self::certificate::{Certificates, Pair};
use super::error::{PodError, Result};
use crate::{
    controller::shares::{
        declared::{definition::Scope, volume::SharedVolume},
        object::{Object, api, resource_of, text},
    },
    host::error::IoContext,
    kube::informer::inform,
    model::{error::ModelError, names::is_plain_name},
    work::{clock, tasks::Tasks},
};

/// Of its Service, its Secret and its MutatingWebhookConfiguration, all of which the chart makes.
const NAME: &str = "cistern-webhook";
const MAX_REVIEW_BYTES: usize = 4 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_mins(1);

pub struct Webhook {
    pub client: Client,
    pub namespace: String,
}

impl Webhook {
    /// It listens only once the API server trusts its certificate.
    pub async fn serve(self, tasks: &Tasks, address: SocketAddr) -> Result<()> {
        let (webhook, changed) = (Arc::new(self), Arc::new(Notify::new()));
        let Pair { certificate, key, .. } = webhook.next_pair().await;
        let tls = RustlsConfig::from_pem(certificate.into(), key.into()).await.doing("use the certificate")?;

        // Something that applies the chart again may clear the bundle.
        let (woken, own) = (changed.clone(), watcher::Config::default().fields(&format!("metadata.name={NAME}")));
        let configurations = api(&webhook.client, &resource_of::<MutatingWebhookConfiguration>(), None);
        inform(tasks, configurations, own, move |_, _| woken.notify_one());
        let (keeper, served) = (webhook.clone(), tls.clone());
        tasks.background(async move {
            loop {
                drop(timeout(CHECK_INTERVAL, changed.notified()).await);
                let Pair { certificate, key, .. } = keeper.next_pair().await;
                if let Err(error) = served.reload_from_pem(certificate.into(), key.into()).await {
                    tracing::warn!("keeping the old certificate: {error}");
                }
            }
        });

        let review = async move |body: Bytes| {
            let review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
            Ok::<_, StatusCode>((
                [(CONTENT_TYPE, "application/json")],
                webhook.answer(&review["request"]).await.to_string(),
            ))
        };
        let routes = Router::new().route("/pods", post(review)).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES));
        tracing::info!(%address, "serving");
        let listener = crate::host::interfaces::listen(address).await?.into_std();
        Ok(listener
            .and_then(|listener| axum_server::from_tcp_rustls(listener, tls))
            .doing(format_args!("listen on {address}"))?
            .serve(routes.into_make_service())
            .await
            .doing(format_args!("serve on {address}"))?)
    }

    async fn next_pair(&self) -> Pair {
        loop {
            match self.keep_certificates().await {
                Ok(pair) => return pair,
                Err(error) => tracing::warn!("cannot renew the certificate: {error}"),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn keep_certificates(&self) -> Result<Pair> {
        let secret = Object::new(&self.client, resource_of::<Secret>(), Some(&self.namespace), NAME);
        let configuration = Object::new(&self.client, resource_of::<MutatingWebhookConfiguration>(), None, NAME);
        let read = async |object: &Object| -> Result<Value> {
            object.get().await?.ok_or_else(|| ModelError::Waiting(format!("the chart's {object}")).into())
        };
        // In this order: a bundle that is written on this read cannot replace one from a later Secret.
        let (registered, found) = (read(&configuration).await?, read(&secret).await?);
        let stored = BASE64_STANDARD.decode(text(&found["data"][Certificates::KEY])).unwrap_or_default();
        let stored: Option<Certificates> = serde_json::from_slice(&stored).ok();
        let certificates =
            Certificates::renew(stored.clone(), &format!("{NAME}.{}.svc", self.namespace), clock::now())?;
        if stored.as_ref() != Some(&certificates) {
            let encoded = BASE64_STANDARD.encode(json!(certificates).to_string());
            secret.patch(&found, json!({"data": {Certificates::KEY: encoded}})).await?;
        }
        let mut webhooks = registered["webhooks"].clone();
        for webhook in webhooks.as_array_mut().into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(certificates.bundle()).into();
        }
        if webhooks != registered["webhooks"] {
            configuration.patch(&registered, json!({"webhooks": webhooks})).await?;
        }
        Ok(certificates.current)
    }

    async fn answer(&self, request: &Value) -> Value {
        let (pod, namespace) = (&request["object"], text(&request["namespace"]));
        let operations = async {
            let reads = inject::wanted(pod)?.into_iter().map(|(scope, name)| self.volume(scope, namespace, name));
            inject::patch(pod, &try_join_all(reads).await?)
        };
        let mut response = match operations.await {
            Ok(operations) if operations.is_empty() => json!({"allowed": true}),
            Ok(operations) => {
                json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(operations).to_string())})
            }
            Err(error) => json!({"allowed": false, "status": {"message": error.to_string()}}),
        };
        response["uid"] = request["uid"].clone();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    async fn volume(&self, scope: Scope, namespace: &str, name: &str) -> Result<SharedVolume> {
        if !is_plain_name(namespace, 63) {
            return Err(ModelError::Missing("the pod's namespace").into());
        }
        let object =
            Object::new(&self.client, scope.resource(), (scope == Scope::Namespaced).then_some(namespace), name);
        let refuse = |problem: &str| Err(ModelError::invalid(&object, problem));
        let Some(found) = object.get().await? else { return refuse("it does not exist").map_err(PodError::from) };
        match SharedVolume::parse(&found)? {
            volume if !volume.admits(namespace) => {
                refuse(&format!("its allowedNamespaces do not include {namespace}")).map_err(PodError::from)
            }
            volume if volume.is_terminating => refuse("it is being deleted").map_err(PodError::from),
            volume => Ok(volume),
        }
    }
}

//! The admission webhook that gives annotated pods their shared volumes, and has pods prefer the nodes of their
//! replicated volumes' legs. Runs as `cistern webhook`.
//!
//! A review only reads from the cluster: the controller makes the claims. The webhook listens only once the API server
//! has been told to trust its certificate.

mod certificate;
mod inject;
mod locality;
mod review;
mod rotation;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::post,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};

use self::{locality::Locality, rotation::Rotation};
use super::error::Result;
use crate::{
    host::{error::IoContext, interfaces},
    work::tasks::Tasks,
};

const MAX_REVIEW_BYTES: usize = 4 << 20;

pub struct Webhook {
    pub client: Client,
    pub namespace: String,
}

impl Webhook {
    pub async fn serve(self, tasks: &Tasks, address: SocketAddr) -> Result<()> {
        let Self { client, namespace } = self;
        let tls = Rotation::new(client.clone(), namespace).start(tasks).await?;
        let locality = Arc::new(Locality::new(client.clone()));
        let mount = async move |body: Bytes| reply(review::answer(&client, &parse_request(&body)?).await);
        let attract = async move |body: Bytes| reply(locality.answer(&parse_request(&body)?).await);
        let routes = Router::new().route("/pods", post(mount)).route("/legs", post(attract));
        let routes = routes.layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES));
        tracing::info!(%address, "serving");
        let listener = interfaces::listen(address).await?.into_std();
        let server = listener
            .and_then(|listener| axum_server::from_tcp_rustls(listener, tls))
            .doing(format_args!("listen on {address}"))?;
        server.serve(routes.into_make_service()).await.doing(format_args!("serve on {address}"))?;
        Ok(())
    }
}

fn parse_request(body: &[u8]) -> Result<AdmissionRequest<Pod>, StatusCode> {
    let review = serde_json::from_slice::<AdmissionReview<Pod>>(body).ok();
    review.and_then(|review| review.try_into().ok()).ok_or(StatusCode::BAD_REQUEST)
}

fn reply(response: AdmissionResponse) -> Result<impl IntoResponse, StatusCode> {
    let body = serde_json::to_string(&response.into_review()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/json")], body))
}

//! The admission webhook that gives annotated pods their shared volumes. Runs as `cistern webhook`.
//!
//! A review only reads from the cluster: the controller makes the claims. The webhook listens only once the API server
//! has been told to trust its certificate.

mod certificate;
mod inject;
mod review;
mod rotation;

use std::net::SocketAddr;

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::post,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    core::admission::{AdmissionRequest, AdmissionReview},
};

use self::rotation::Rotation;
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
        let answer = async move |body: Bytes| {
            let request = parse_request(&body).ok_or(StatusCode::BAD_REQUEST)?;
            let review = review::answer(&client, &request).await.into_review();
            let body = serde_json::to_string(&review).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            Ok::<_, StatusCode>(([(CONTENT_TYPE, "application/json")], body))
        };
        let routes = Router::new().route("/pods", post(answer)).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES));
        tracing::info!(%address, "serving");
        let listener = interfaces::listen(address).await?.into_std();
        let server = listener
            .and_then(|listener| axum_server::from_tcp_rustls(listener, tls))
            .doing(format_args!("listen on {address}"))?;
        server.serve(routes.into_make_service()).await.doing(format_args!("serve on {address}"))?;
        Ok(())
    }
}

fn parse_request(body: &[u8]) -> Option<AdmissionRequest<Pod>> {
    serde_json::from_slice::<AdmissionReview<Pod>>(body).ok()?.try_into().ok()
}

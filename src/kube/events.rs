//! Posts Kubernetes events, for `kubectl describe`.

use std::fmt::Display;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use super::{api::call, error::ApiError};
use crate::model::{DRIVER_NAME, claim::ClaimRef, id::digest};

/// An event that is named after its content, so that replicas and retries add no duplicate until it has expired.
pub struct Notice {
    pub about: ObjectReference,
    pub reason: &'static str,
    pub message: String,
    pub is_warning: bool,
}

impl Notice {
    pub fn warning(about: ObjectReference, reason: &'static str, message: impl Display) -> Self {
        Self { about, reason, message: message.to_string(), is_warning: true }
    }

    pub fn normal(about: ObjectReference, reason: &'static str, message: impl Display) -> Self {
        Self { is_warning: false, ..Self::warning(about, reason, message) }
    }

    /// Creates the event. A failure is only logged: no work depends on an event.
    pub async fn post(self, client: &Client) {
        let Self { about, reason, message, is_warning } = self;
        let subject = [&about.name, &about.uid].map(|part| part.as_deref().unwrap_or_default());
        let name = format!("cistern.{}", digest(&[subject[0], subject[1], reason, &message]));
        // Events about objects without a namespace belong in `default`.
        let events = Api::<Event>::namespaced(client.clone(), about.namespace.as_deref().unwrap_or("default"));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            involved_object: about,
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some(DRIVER_NAME.into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        match call("post event", name, events.create(&PostParams::default(), &event)).await {
            Ok(_) | Err(ApiError::Conflict(_)) => {}
            Err(error) => tracing::debug!("{error}"),
        }
    }
}

/// Returns Cistern's own words from a message of a sidecar or of kubelet, which put gRPC's framing in front of them.
/// `None` if the message does not come from a call.
pub fn words_of_call(message: &str) -> Option<&str> {
    message.rsplit_once(" desc = ").map(|(_, words)| words)
}

pub fn about_claim(ClaimRef { namespace, name, uid }: ClaimRef) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("PersistentVolumeClaim".into()),
        namespace: Some(namespace),
        name: Some(name),
        uid: Some(uid),
        ..ObjectReference::default()
    }
}

/// Refers to a Node as kubelet does, with its name as the UID. `kubectl describe node` finds only such events.
pub fn about_node(name: &str) -> ObjectReference {
    ObjectReference {
        kind: Some("Node".into()),
        name: Some(name.into()),
        uid: Some(name.into()),
        ..ObjectReference::default()
    }
}

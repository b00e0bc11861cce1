//! Events, for `kubectl describe`.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use crate::{
    model::{
        DRIVER_NAME,
        error::{Error, Result},
        record::ClaimRef,
    },
    store::kube_api::call,
};

pub struct Warning {
    /// Replicas and retries add nothing until the event of this name has expired.
    pub name: String,
    pub about: ObjectReference,
    pub reason: &'static str,
    pub message: String,
}

impl Warning {
    pub async fn post(self, client: &Client) -> Result<()> {
        let Self { name, about, reason, message } = self;
        // Events about objects without a namespace belong in `default`.
        let events = Api::<Event>::namespaced(client.clone(), about.namespace.as_deref().unwrap_or("default"));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            involved_object: about,
            type_: Some("Warning".into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some(DRIVER_NAME.into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        match call("post event", name, events.create(&PostParams::default(), &event)).await {
            Ok(_) | Err(Error::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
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

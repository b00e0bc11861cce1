//! A namespace's Warning events.

use k8s_openapi::api::core::v1::Event;
use kube::{Api, Client, ResourceExt};

use crate::kube::{api::list_each, error::Result, events::words_of_call};

pub const MOUNT_FAILURES: [&str; 2] = ["FailedMount", "FailedMapVolume"];

pub struct Warnings(Vec<Event>);

impl Warnings {
    pub async fn read(client: &Client, namespace: &str) -> Result<Self> {
        let mut warnings = Vec::new();
        let note = |event: Event| warnings.extend((event.type_.as_deref() == Some("Warning")).then_some(event));
        list_each("events", &Api::namespaced(client.clone(), namespace), None, note).await?;
        Ok(Self(warnings))
    }

    /// The message of the newest one about that object, with one of `reasons`.
    pub fn latest(&self, about_uid: Option<&str>, reasons: &[&str]) -> Option<&str> {
        let is_wanted = |event: &&Event| {
            event.involved_object.uid.as_deref() == about_uid
                && reasons.contains(&event.reason.as_deref().unwrap_or_default())
        };
        let latest = self
            .0
            .iter()
            .filter(is_wanted)
            .max_by_key(|event| event.last_timestamp.clone().or(event.creation_timestamp()));
        let message = latest?.message.as_deref()?;
        words_of_call(message).or(Some(message))
    }
}

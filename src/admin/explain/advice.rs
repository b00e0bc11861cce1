//! The fixes that `cistern explain` suggests for faults of several kinds.

use super::facts::Facts;
use crate::model::record::placement::Storage;

pub const NEW_CLASS: &str = "a class cannot be edited, so delete it and make it again";
pub const RETRIED: &str = "it is tried again by itself; the agent's log has more";

/// Suggests a fix if a sidecar or kubelet could not read a Secret that a class names.
pub fn advice_on_secret(message: &str) -> Option<String> {
    let is_about_secret =
        ["error getting secret", "find the secret", "Secret", "secrets \""].iter().any(|words| message.contains(words));
    is_about_secret
        .then(|| format!("Cistern needs no Secret, so take the parameters that name one out of the class; {NEW_CLASS}"))
}

/// Suggests a fix for an error message that gives none.
pub fn advice_on(facts: &Facts, message: &str) -> String {
    if let Some(advice) = advice_on_secret(message) {
        return advice;
    }
    let of_record = facts.record.as_ref().and_then(|record| match &record.placement.storage {
        Storage::Nfs(directory) => Some(directory.server.to_string()),
        Storage::Local { .. } => None,
    });
    let of_class = || facts.parameters()?.ok()?.export().ok().map(|(server, _)| server.to_string());
    match of_record.or_else(of_class).filter(|_| message.contains("mount")) {
        Some(server) => {
            format!("check that NFS server {server} is up, that the nodes reach it, and that it exports to them")
        }
        None => RETRIED.into(),
    }
}

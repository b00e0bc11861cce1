//! The fixes that `cistern explain` suggests for faults of several kinds.

use super::facts::Facts;
use crate::model::{encryption::SecretName, record::placement::Storage};

pub const NEW_CLASS: &str = "a class cannot be edited, so delete it and make it again";
pub const RETRIED: &str = "it is tried again by itself; the agent's log has more";

/// Suggests a fix if a sidecar or kubelet could not read a Secret that a class names.
pub fn advice_on_secret(message: &str) -> Option<String> {
    is_about_secret(message).then(|| {
        format!(
            "only an encrypted volume needs a Secret, to be mounted; take the other parameters that name one out of \
             the class; {NEW_CLASS}"
        )
    })
}

fn is_about_secret(message: &str) -> bool {
    ["error getting secret", "find the secret", "Secret", "secrets \""].iter().any(|words| message.contains(words))
}

fn advice_on_passphrase(facts: &Facts, message: &str) -> Option<String> {
    if message.contains("names no Secret") {
        return Some(format!("add those parameters; {NEW_CLASS}"));
    }
    let encryption = facts.record.as_ref()?.encryption().filter(|_| is_about_secret(message))?;
    let is_named = |name: &&SecretName| message.contains(&name.to_string());
    let secret = encryption.publish_secret.as_ref().filter(is_named);
    let secret = secret.map_or_else(|| encryption.describe_secret(), |name| format!("Secret {name}"));
    Some(format!(
        "see that {secret} exists, with the key passphrase and any earlier ones in previousPassphrases; \
         `cistern passphrases` shows which one the volume needs"
    ))
}

/// Suggests a fix for an error message that gives none.
pub fn advice_on(facts: &Facts, message: &str) -> String {
    if let Some(advice) = advice_on_passphrase(facts, message).or_else(|| advice_on_secret(message)) {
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

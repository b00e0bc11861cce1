//! What a record says about an encrypted volume or snapshot.

use std::{fmt, ops::Not};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{passphrase::Fingerprint, size::Bytes};

/// The size of the LUKS2 header that Cistern writes.
pub const HEADER_SIZE: Bytes = Bytes::mib(16);

/// Present if the storage starts with a LUKS2 header, and holds ciphertext behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Encryption {
    /// The bytes that the header takes, on top of the volume's size.
    pub header_size: Bytes,
    /// True if the header came with an import, which could not see the filesystem behind it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub imported: bool,
    /// The Secret that the class names for staging, which has the passphrase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage_secret: Option<SecretName>,
    /// The Secret that the class names for publishing, which the header follows while pods run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publish_secret: Option<SecretName>,
}

impl Default for Encryption {
    fn default() -> Self {
        Self { header_size: HEADER_SIZE, imported: false, stage_secret: None, publish_secret: None }
    }
}

impl Encryption {
    /// The Secret, as a message names it.
    pub fn describe_secret(&self) -> String {
        self.stage_secret.as_ref().map_or_else(|| "its node-stage Secret".into(), |name| format!("Secret {name}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What the agent last read in the LUKS2 header.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HeaderStatus {
    /// False until the volume is first staged.
    pub exists: bool,
    /// Identifies the passphrase that opens the header. Absent if Cistern has not set that passphrase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// Why the header has not followed its Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation_failure: Option<String>,
}

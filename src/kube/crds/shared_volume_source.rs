//! A shared volume's `spec.source`, in which a credential is either inline or a reference to a Secret.
//!
//! Doc comments on the schema's types and fields become its descriptions.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::kube::object::drop_nulls;

const MAX_LINE: usize = 4096;
const MAX_TEXT: usize = 65536;

/// The fields that only a newer CRD has. They are passed on, so that the sync refuses them and does not run without.
type UnknownFields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.git), has(self.http), has(self.s3), has(self.ssh)].exists_one(given, given)",
        "message": "give exactly one of git, http, s3 and ssh",
    },
]))]
pub struct SourceSpec {
    git: Option<Git>,
    http: Option<Http>,
    s3: Option<S3>,
    ssh: Option<Ssh>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.password), has(self.passwordFromSecret), has(self.privateKey), has(self.privateKeyFromSecret)].filter(given, given).size() <= 1",
        "message": "give at most one of password, passwordFromSecret, privateKey and privateKeyFromSecret",
    },
    {
        "rule": "has(self.user) || !has(self.password) && !has(self.passwordFromSecret)",
        "message": "a password needs a user",
    },
]))]
struct Git {
    #[schemars(length(max = MAX_LINE))]
    url: String,
    #[schemars(length(max = MAX_LINE))]
    branch: Option<String>,
    /// With false, submodules are left empty.
    submodules: Option<bool>,
    /// With false, LFS pointers are not replaced by their files.
    lfs: Option<bool>,
    #[schemars(length(max = MAX_LINE))]
    user: Option<String>,
    #[schemars(length(max = MAX_LINE))]
    password: Option<String>,
    password_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_TEXT))]
    private_key: Option<String>,
    private_key_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_TEXT))]
    known_hosts: Option<String>,
    #[schemars(length(max = MAX_TEXT))]
    ca_certificate: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.password) || !has(self.passwordFromSecret)",
        "message": "give password or passwordFromSecret, not both",
    },
    {
        "rule": "has(self.user) || !has(self.password) && !has(self.passwordFromSecret)",
        "message": "a password needs a user",
    },
]))]
struct Http {
    #[schemars(length(max = MAX_LINE))]
    url: String,
    unpack: Option<bool>,
    /// Of the names in a zip that does not say, such as cp932.
    #[schemars(length(max = 64))]
    name_encoding: Option<String>,
    #[schemars(length(max = MAX_LINE))]
    user: Option<String>,
    #[schemars(length(max = MAX_LINE))]
    password: Option<String>,
    password_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_TEXT))]
    ca_certificate: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(has(self.accessKey) && has(self.accessKeyFromSecret)) && !(has(self.secretKey) && has(self.secretKeyFromSecret))",
        "message": "give each key inline or from a Secret, not both",
    },
    {
        "rule": "(has(self.accessKey) || has(self.accessKeyFromSecret)) == (has(self.secretKey) || has(self.secretKeyFromSecret))",
        "message": "give both keys, or neither for a public bucket",
    },
]))]
struct S3 {
    #[schemars(length(max = MAX_LINE))]
    endpoint_url: String,
    #[schemars(length(max = MAX_LINE))]
    bucket_name: String,
    #[schemars(length(max = MAX_LINE))]
    region: String,
    /// Put the bucket's name before the endpoint's host, for a store that refuses it in the path.
    virtual_host: Option<bool>,
    #[schemars(length(max = MAX_LINE))]
    path: Option<String>,
    #[schemars(length(max = MAX_LINE))]
    access_key: Option<String>,
    access_key_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_LINE))]
    secret_key: Option<String>,
    secret_key_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_TEXT))]
    ca_certificate: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.password), has(self.passwordFromSecret), has(self.privateKey), has(self.privateKeyFromSecret)].exists_one(given, given)",
        "message": "give exactly one of password, passwordFromSecret, privateKey and privateKeyFromSecret",
    },
]))]
struct Ssh {
    #[schemars(length(max = MAX_LINE))]
    host: String,
    #[schemars(length(max = MAX_LINE))]
    path: String,
    #[schemars(range(min = 1, max = 65535))]
    port: Option<u16>,
    #[schemars(length(max = MAX_LINE))]
    user: String,
    #[schemars(length(max = MAX_LINE))]
    password: Option<String>,
    password_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_TEXT))]
    private_key: Option<String>,
    private_key_from_secret: Option<SecretSelector>,
    #[schemars(length(max = MAX_TEXT))]
    known_hosts: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SecretSelector {
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    #[schemars(length(max = 253))]
    pub key: String,
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
}

/// A credential that is still to be read from its Secret.
pub struct SecretReference<'a> {
    /// The name of the field that held the selector, for messages.
    pub field: &'static str,
    pub selector: SecretSelector,
    /// The inline field, where the value belongs.
    pub value: &'a mut Option<String>,
}

impl SourceSpec {
    /// Removes every reference to a Secret, and returns each for the caller to fill in.
    pub fn take_secret_references(&mut self) -> Vec<SecretReference<'_>> {
        let mut fields = Vec::new();
        if let Some(git) = &mut self.git {
            fields.push(("passwordFromSecret", &mut git.password_from_secret, &mut git.password));
            fields.push(("privateKeyFromSecret", &mut git.private_key_from_secret, &mut git.private_key));
        }
        if let Some(http) = &mut self.http {
            fields.push(("passwordFromSecret", &mut http.password_from_secret, &mut http.password));
        }
        if let Some(s3) = &mut self.s3 {
            fields.push(("accessKeyFromSecret", &mut s3.access_key_from_secret, &mut s3.access_key));
            fields.push(("secretKeyFromSecret", &mut s3.secret_key_from_secret, &mut s3.secret_key));
        }
        if let Some(ssh) = &mut self.ssh {
            fields.push(("passwordFromSecret", &mut ssh.password_from_secret, &mut ssh.password));
            fields.push(("privateKeyFromSecret", &mut ssh.private_key_from_secret, &mut ssh.private_key));
        }
        fields
            .into_iter()
            .filter_map(|(field, selector, value)| Some(SecretReference { field, selector: selector.take()?, value }))
            .collect()
    }

    /// Returns the JSON that a sync pod reads, with sorted keys and no nulls. Any change in these bytes restarts
    /// the pod.
    pub fn to_json(&self) -> String {
        let mut source = json!(self);
        drop_nulls(&mut source);
        source.to_string()
    }
}

/// Shows no field, since a source can hold credentials.
impl fmt::Debug for SourceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceSpec").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secrets_value_takes_the_place_of_its_reference() {
        let selector = json!({"name": "a", "key": "b"});
        let source =
            json!({"ssh": {"host": "h", "path": "/", "port": 22, "user": "u", "passwordFromSecret": selector}});
        let mut source = SourceSpec::deserialize(source).unwrap();
        for reference in source.take_secret_references() {
            *reference.value = Some(reference.selector.key);
        }
        assert_eq!(source.to_json(), r#"{"ssh":{"host":"h","password":"b","path":"/","port":22,"user":"u"}}"#);
    }

    #[test]
    fn a_field_of_a_newer_crd_is_refused_and_not_dropped() {
        let source = SourceSpec::deserialize(json!({"git": {"url": "https://example.com/a", "depth": 1}})).unwrap();
        let refusal = crate::model::source::Source::parse(&source.to_json()).err().unwrap();
        assert!(refusal.to_string().contains("depth"), "{refusal}");
    }
}

//! The Secrets that a StorageClass names for kubelet's calls. The provisioner sidecar fills in their templates for the
//! PersistentVolume and tells the driver nothing, so this does the same for the record, which outlasts both.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1::SecretReference, storage::v1::StorageClass};
use kube::ResourceExt;

use crate::model::{
    claim::ClaimName,
    encryption::{Encryption, SecretName},
    error::{ModelError, Result},
    names::is_plain_name,
    template::expand,
};

const PREFIX: &str = "csi.storage.k8s.io/";

/// Fills in the Secrets of `encryption` for the PersistentVolume `volume`. `annotations` are those of its claim.
pub fn name_secrets(
    encryption: &mut Encryption,
    class: &StorageClass,
    volume: &str,
    claim: &ClaimName,
    annotations: &BTreeMap<String, String>,
) -> Result<()> {
    let value_of = |variable: &str| match variable {
        "pv.name" => Some(volume),
        "pvc.name" => Some(claim.name.as_str()),
        "pvc.namespace" => Some(claim.namespace.as_str()),
        _ => annotations.get(variable.strip_prefix("pvc.annotations['")?.strip_suffix("']")?).map(String::as_str),
    };
    let named = |key: &str| -> Result<Option<String>> {
        let Some(template) = class.parameters.as_ref().and_then(|all| all.get(&format!("{PREFIX}{key}"))) else {
            return Ok(None);
        };
        let name = expand(template, |variable| value_of(variable).ok_or(()), || ())
            .ok()
            .filter(|name| is_plain_name(name, 253));
        name.map(Some).ok_or_else(|| {
            ModelError::invalid(format!("{PREFIX}{key}"), format!("{template:?} gives no name for claim {claim}"))
        })
    };
    let secret = |call: &str| -> Result<Option<SecretName>> {
        let parts = named(&format!("{call}secret-namespace"))?.zip(named(&format!("{call}secret-name"))?);
        Ok(parts.map(|(namespace, name)| SecretName { namespace, name }))
    };
    let or_default = |call| secret(call)?.map_or_else(|| secret(""), |own| Ok(Some(own)));
    (encryption.stage_secret, encryption.publish_secret) = (or_default("node-stage-")?, or_default("node-publish-")?);
    if encryption.stage_secret.is_none() {
        let problem = format!(
            "class {} names no Secret for the passphrase; it needs {PREFIX}node-stage-secret-name and \
             {PREFIX}node-stage-secret-namespace",
            class.name_any()
        );
        return Err(ModelError::invalid("encrypted", problem));
    }
    Ok(())
}

/// The references that a PersistentVolume has to the Secrets for staging and for publishing.
pub fn references(encryption: Option<&Encryption>) -> [Option<SecretReference>; 2] {
    let names = encryption.map(|it| [it.stage_secret.clone(), it.publish_secret.clone()]).unwrap_or_default();
    names.map(|name| name.map(|it| SecretReference { namespace: Some(it.namespace), name: Some(it.name) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(parameters: &[(&str, &str)]) -> Result<[Option<String>; 2]> {
        let parameters = parameters.iter().map(|(key, value)| (format!("{PREFIX}{key}"), (*value).into())).collect();
        let class = StorageClass { parameters: Some(parameters), ..StorageClass::default() };
        let (mut found, claim) = (Encryption::default(), ClaimName::parse("team/db").unwrap());
        name_secrets(&mut found, &class, "pvc-1", &claim, &[("a.example/key".into(), "mine".into())].into())?;
        Ok([found.stage_secret, found.publish_secret].map(|name| name.map(|name| name.to_string())))
    }

    #[test]
    fn templates_give_a_secret_for_each_namespace_claim_or_annotation() {
        let stage =
            |name| named(&[("node-stage-secret-namespace", "${pvc.namespace}"), ("node-stage-secret-name", name)]);
        assert_eq!(stage("luks").unwrap(), [Some("team/luks".into()), None]);
        assert_eq!(stage("${pvc.name}-${pv.name}").unwrap()[0].as_deref(), Some("team/db-pvc-1"));
        assert_eq!(stage("${pvc.annotations['a.example/key']}").unwrap()[0].as_deref(), Some("team/mine"));
        for wrong in ["${pvc.annotations['other']}", "${pvc.name", "a/b", ""] {
            assert!(stage(wrong).unwrap_err().to_string().contains("node-stage-secret-name"), "{wrong}");
        }
    }

    #[test]
    fn the_default_secret_serves_both_calls_and_none_is_an_error() {
        let both = Some("keys/luks".to_owned());
        assert_eq!(named(&[("secret-namespace", "keys"), ("secret-name", "luks")]).unwrap(), [both.clone(), both]);
        assert!(named(&[]).unwrap_err().to_string().contains("names no Secret"));
    }
}

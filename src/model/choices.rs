//! Reads a volume's settings from its claim's annotations and its class's parameters. The claim wins.

use super::{
    annotations::{Annotations, PREFIX},
    capability::{Access, Capability, Content},
    error::{ModelError, Result},
    grant::Right,
    parameters::Parameters,
};

pub struct Choices<'a> {
    pub class: &'a Parameters,
    pub claim: &'a Annotations,
}

impl Choices<'_> {
    /// The claim's value for `key`, or else the class's. `obstacle` says why the setting does not apply to this volume.
    /// A class serves many kinds of claim, so its value is then ignored, while a claim's is rejected.
    pub fn setting<T>(
        &self,
        key: &str,
        obstacle: Option<&str>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let default =
            self.class.get(key).map(&parse).transpose().map_err(|problem| ModelError::invalid(key, problem))?;
        match (self.claim.get(key), obstacle) {
            (Some(_), Some(obstacle)) => Err(reject(key, obstacle)),
            (Some(text), None) => parse(text).map(Some).map_err(|problem| reject(key, problem)),
            (None, _) => Ok(default.filter(|_| obstacle.is_none())),
        }
    }

    /// Fails for the first of `keys` that the class's `allowedAnnotations` leave out.
    pub fn check_allowed<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Result<()> {
        let Some(list) = self.class.get("allowedAnnotations") else { return Ok(()) };
        let allowed = Annotations::parse_allowed(list)?;
        let forbidden = keys.into_iter().find(|key| !allowed.contains(key));
        forbidden.map_or(Ok(()), |key| Err(reject(key, "the class's allowedAnnotations do not include it")))
    }

    /// The filesystem that the claim names, which also replaces the one in `capabilities`.
    pub fn filesystem(&self, capabilities: &mut [Capability]) -> Result<Option<Content>> {
        let has_none = self.class.is_nfs() || capabilities.iter().any(|capability| capability.access == Access::Block);
        let obstacle = has_none.then_some("an NFS directory and a block volume have no filesystem of their own");
        let chosen =
            self.setting("fileSystem", obstacle, |text| Content::filesystem(text).map_err(|error| error.to_string()))?;
        for capability in capabilities {
            if let (Access::Mount { fs_type, .. }, Some(chosen)) = (&mut capability.access, chosen) {
                *fs_type = Some(chosen.to_string());
            }
        }
        Ok(chosen)
    }

    /// Fails if `protocol` or `shareToNamespace` does not suit the way that pods will reach the volume.
    pub fn check_reach(&self, is_over_nfs: bool) -> Result<()> {
        if let Some(list) = self.claim.get("shareToNamespace") {
            Right::check_list(list)?;
            if !is_over_nfs || self.claim.get("shareFromPVC").is_some() {
                return Err(reject("shareToNamespace", "only a claim's own NFS volume or share can be shared"));
            }
        }
        match (self.claim.get("protocol"), is_over_nfs) {
            (None, _) | (Some("block"), false) | (Some("file"), true) => Ok(()),
            (Some("block"), true) => {
                Err(reject("protocol", "this claim would get an NFS volume; use a local class and ReadWriteOnce"))
            }
            (Some("file"), false) => {
                Err(reject("protocol", "this claim would get a local volume; use an NFS class, or a share"))
            }
            (Some(other), _) => Err(reject("protocol", format!("{other:?} is not block or file"))),
        }
    }
}

/// The error for a claim's annotation `key`.
pub fn reject(key: &str, problem: impl std::fmt::Display) -> ModelError {
    ModelError::invalid(format!("annotation {PREFIX}{key}"), problem)
}

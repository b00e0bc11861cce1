//! The `s3` source: a folder of a bucket, or one object.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    credentials::{Secret, reject_secret_references},
    url::{Url, WEB_SCHEMES},
};
use crate::model::{
    error::{ModelError, Result},
    id::digest,
    names::is_plain_name,
};

#[derive(Clone)]
pub struct S3 {
    pub endpoint: Url,
    /// In PEM, trusted in place of the system's authorities.
    pub ca_certificate: Option<String>,
    pub bucket: String,
    pub region: String,
    /// The bucket's name goes before the endpoint's host, and not into the path.
    pub virtual_host: bool,
    /// A folder or one object, with no `/` at either end.
    pub path: String,
    /// The access key and the secret key; absent for a public bucket.
    pub keys: Option<(String, Secret)>,
}

impl S3 {
    /// The URL that a slash and a key are appended to.
    pub fn bucket_url(&self) -> String {
        let Self { endpoint, bucket, .. } = self;
        let (scheme, host, path) = (&endpoint.scheme, endpoint.authority(), endpoint.path.trim_end_matches('/'));
        if self.virtual_host {
            format!("{scheme}://{bucket}.{host}{path}")
        } else {
            format!("{scheme}://{host}{path}/{bucket}")
        }
    }

    pub(super) fn fingerprint(&self) -> String {
        digest(&["s3", &self.endpoint.to_string(), &self.bucket, &self.path])
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct S3Fields {
    endpoint_url: String,
    bucket_name: String,
    region: String,
    path: Option<String>,
    #[serde(default)]
    virtual_host: bool,
    access_key: Option<String>,
    secret_key: Option<Secret>,
    ca_certificate: Option<String>,
    access_key_from_secret: Option<IgnoredAny>,
    secret_key_from_secret: Option<IgnoredAny>,
}

impl S3Fields {
    pub(super) fn validate(self) -> Result<S3> {
        reject_secret_references("s3", &[self.access_key_from_secret, self.secret_key_from_secret])?;
        let (endpoint, None) = Url::parse("s3.endpointUrl", &self.endpoint_url, WEB_SCHEMES)? else {
            return Err(ModelError::invalid(
                "s3.endpointUrl",
                "it cannot hold credentials; use accessKey and secretKey",
            ));
        };
        for (field, name) in [("s3.bucketName", &self.bucket_name), ("s3.region", &self.region)] {
            if !is_plain_name(name, 255) {
                return Err(ModelError::invalid(
                    field,
                    format!("{name:?} is not made of letters, digits, '.', '_' and '-'"),
                ));
            }
        }
        let keys = match (self.access_key, self.secret_key) {
            (Some(access), Some(secret)) => Some((access.trim().into(), secret.expose().trim().to_owned().into())),
            (None, None) => None,
            _ => {
                return Err(ModelError::invalid(
                    "s3",
                    "give both accessKey and secretKey, or neither for a public bucket",
                ));
            }
        };
        let path = self.path.unwrap_or_default().trim_matches('/').into();
        Ok(S3 {
            endpoint,
            ca_certificate: self.ca_certificate,
            bucket: self.bucket_name,
            region: self.region,
            virtual_host: self.virtual_host,
            path,
            keys,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bucket_is_in_the_path_or_before_the_host() {
        let url = |more| {
            let fields = format!("{{endpointUrl: 'https://s3.example:9000/', bucketName: b, region: r, {more}}}");
            serde_saphyr::from_str::<S3Fields>(&fields).unwrap().validate().unwrap().bucket_url()
        };
        assert_eq!(["", "virtualHost: true"].map(url), ["https://s3.example:9000/b", "https://b.s3.example:9000"]);
    }
}

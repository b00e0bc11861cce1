//! The config of one backup target: a place in an S3 bucket, and where its keys and its password are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::{
    intake::parse_rate,
    names::is_plain_name,
    size::Bytes,
    source::{
        s3::S3,
        url::{Url, WEB_SCHEMES, percent_decoded},
    },
};

const DEFAULT_REGION: &str = "us-east-1";
const MAX_PREFIX_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TargetConfig {
    pub name: String,
    /// As restic spells it: `s3:https://HOST/BUCKET/PREFIX`.
    pub repository: String,
    pub region: Option<String>,
    /// Has the files `accessKey`, `secretKey` and `password`, and perhaps `caCertificate`.
    pub secret_dir: PathBuf,
    #[serde(default)]
    pub read_only: bool,
    /// The most bytes a second that one process sends.
    bandwidth: Option<String>,
}

impl TargetConfig {
    pub(super) fn check(&self) -> Result<(), String> {
        if !is_plain_name(&self.name, 63) {
            return Err("a name is up to 63 letters, digits, '.', '_' or '-'".into());
        }
        if !self.secret_dir.is_absolute() {
            return Err("secretDir must be absolute".into());
        }
        self.place().and(self.bandwidth()).map(drop)
    }

    pub fn bandwidth(&self) -> Result<Option<Bytes>, String> {
        self.bandwidth.as_deref().map(parse_rate).transpose().map_err(|problem| format!("bandwidth: {problem}"))
    }

    /// The bucket and the prefix, without keys.
    pub fn place(&self) -> Result<S3, String> {
        let misspelt = |problem: &str| format!("repository {problem}; write s3:https://HOST/BUCKET/PREFIX");
        let rest = self.repository.trim().strip_prefix("s3:").ok_or_else(|| misspelt("must be in S3"))?;
        let text = if rest.contains("://") { rest.into() } else { format!("https://{}", rest.trim_start_matches('/')) };
        let (url, login) = Url::parse("repository", &text, WEB_SCHEMES).map_err(|error| error.to_string())?;
        if login.is_some() || text.contains(['?', '#']) {
            return Err(misspelt("cannot hold keys or a query"));
        }
        let path = percent_decoded(&url.path);
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        let bucket = parts.next().filter(|name| is_plain_name(name, 255)).ok_or_else(|| misspelt("names no bucket"))?;
        let prefix: Vec<&str> = parts.collect();
        if path.len() > MAX_PREFIX_BYTES || prefix.iter().any(|part| [".", ".."].contains(part)) {
            return Err(misspelt("has a prefix with '.' or '..', or of more than 512 bytes"));
        }
        let region = self.region.as_deref().filter(|region| !region.is_empty()).unwrap_or(DEFAULT_REGION);
        if !is_plain_name(region, 63) {
            return Err(format!("region {region:?} is not made of letters, digits, '.', '_' and '-'"));
        }
        let mut endpoint = url.with_path("/");
        // Amazon's global name answers only for buckets of its first region, and Alibaba takes no bucket in a path.
        if endpoint.host == "s3.amazonaws.com" {
            endpoint.host = format!("s3.{region}.amazonaws.com");
        }
        Ok(S3 {
            virtual_host: endpoint.host.ends_with(".aliyuncs.com"),
            endpoint,
            ca_certificate: None,
            bucket: bucket.into(),
            region: region.into(),
            path: prefix.join("/"),
            keys: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(repository: &str) -> Result<String, String> {
        let text = format!("{{name: a, repository: '{repository}', region: eu-west-1, secretDir: /s}}");
        let place = serde_saphyr::from_str::<TargetConfig>(&text).unwrap().place()?;
        Ok(format!("{} {}", place.bucket_url(), place.path))
    }

    #[test]
    fn each_of_restics_spellings_is_read() {
        for (repository, expected) in [
            ("s3:https://s3.example/b/one/two", "https://s3.example/b one/two"),
            (" s3:http://10.0.0.1:8333/b//one/ ", "http://10.0.0.1:8333/b one"),
            ("s3:s3.example/b", "https://s3.example/b "),
            ("s3://s3.example:9000/b/my backups", "https://s3.example:9000/b my backups"),
            ("s3:s3.amazonaws.com/b/p", "https://s3.eu-west-1.amazonaws.com/b p"),
            ("s3:https://oss-eu-west-1.aliyuncs.com/b", "https://b.oss-eu-west-1.aliyuncs.com "),
        ] {
            assert_eq!(place(repository).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_wrong_repository_names_its_fault_and_never_a_key() {
        for (repository, words) in [
            ("https://s3.example/b", "must be in S3"),
            ("/srv/backups", "must be in S3"),
            ("s3://bucket", "names no bucket"),
            ("s3:ftp://s3.example/b", "must start with https"),
            ("s3:https://key:hunter2@s3.example/b", "cannot hold keys"),
            ("s3:https://s3.example/b/../c", "'..'"),
        ] {
            let problem = place(repository).unwrap_err();
            assert!(problem.contains(words) && !problem.contains("hunter2"), "{repository}: {problem}");
        }
    }
}

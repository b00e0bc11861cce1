//! The `http` source: one file, or the contents of an archive.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    credentials::{Login, Secret, merge_login, reject_secret_references},
    encoding::NameEncoding,
    url::{Url, WEB_SCHEMES},
};
use crate::model::{
    error::{ModelError, Result},
    id::digest,
};

#[derive(Clone)]
pub struct Http {
    pub url: Url,
    pub login: Option<Login>,
    /// In PEM, trusted in place of the system's authorities.
    pub ca_certificate: Option<String>,
    pub unpack: bool,
    pub name_encoding: Option<NameEncoding>,
}

impl Http {
    pub(super) fn fingerprint(&self) -> String {
        let (url, unpack) = (self.url.with_query(), self.unpack.to_string());
        let mut parts = vec!["http", &url, &unpack];
        parts.extend(self.name_encoding.map(NameEncoding::name));
        digest(&parts)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct HttpFields {
    url: String,
    #[serde(default)]
    unpack: bool,
    name_encoding: Option<String>,
    user: Option<String>,
    password: Option<Secret>,
    ca_certificate: Option<String>,
    password_from_secret: Option<IgnoredAny>,
}

impl HttpFields {
    pub(super) fn validate(self) -> Result<Http> {
        reject_secret_references("http", &[self.password_from_secret])?;
        let (url, in_url) = Url::parse("http.url", &self.url, WEB_SCHEMES)?;
        let login = merge_login("http", in_url, self.user, self.password)?;
        let name_encoding =
            self.name_encoding.map(|label| NameEncoding::parse("http.nameEncoding", &label)).transpose()?;
        if name_encoding.is_some() && !self.unpack {
            return Err(ModelError::invalid("http.nameEncoding", "it needs unpack"));
        }
        Ok(Http { url, login, ca_certificate: self.ca_certificate, unpack: self.unpack, name_encoding })
    }
}

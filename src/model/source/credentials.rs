//! The credentials in a source's definition.

use serde::{Deserialize, de::IgnoredAny};

use crate::model::error::{ModelError, Result};

/// A password or a key. Has neither `Debug` nor `Display`, so that it cannot reach a log by accident.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: Option<Secret>,
}

/// Combines the credentials in a URL with the `user` and `password` fields, which take precedence.
pub(super) fn merge_login(
    field: &str,
    in_url: Option<Login>,
    user: Option<String>,
    password: Option<Secret>,
) -> Result<Option<Login>> {
    let (url_user, url_password) = in_url.map(|login| (login.user, login.password)).unzip();
    match (user.or(url_user), password.or(url_password.flatten())) {
        (None, Some(_)) => Err(ModelError::invalid(field, "a password needs a user")),
        (user, password) => Ok(user.map(|user| Login { user, password })),
    }
}

/// Rejects `...FromSecret` fields. In a cluster, the controller has replaced them with their values before this point.
pub(super) fn reject_secret_references(field: &str, references: &[Option<IgnoredAny>]) -> Result<()> {
    if references.iter().any(Option::is_some) {
        return Err(ModelError::invalid(
            field,
            "a Secret cannot be read outside a cluster; give the credential inline",
        ));
    }
    Ok(())
}

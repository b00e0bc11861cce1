//! A label as LV tags, each `cistern1/<key>=<value>`. The digit is the format's version.

use crate::{backend::Label, model::record::Storage};

const PREFIX: &str = "cistern1/";
pub const INSTALLATION: &str = "installation";
pub const NONCE: &str = "nonce";

pub fn encode(label: &Label) -> Vec<String> {
    let mut pairs = vec![
        (INSTALLATION, label.installation.clone()),
        (NONCE, label.nonce.clone()),
        ("name", label.volume_name.clone()),
    ];
    if let Storage::Local { content, .. } = &label.storage {
        pairs.push(("content", content.to_string()));
    }
    pairs.extend(label.claim.as_ref().map(|claim| ("claim", format!("{claim}/{}", claim.uid))));
    pairs.extend(label.source.as_ref().map(|source| ("source", source.to_string())));
    pairs.into_iter().map(|(key, value)| format!("{PREFIX}{key}={}", escape(&value))).collect()
}

/// The one tag of a volume group or a temporary LV.
pub fn installation(name: &str) -> String {
    format!("{PREFIX}{INSTALLATION}={name}")
}

/// The value of a key whose values never need escaping, in LVM's comma-separated list of tags.
pub fn value<'a>(tags: &'a str, key: &str) -> Option<&'a str> {
    tags.split(',').find_map(|tag| tag.strip_prefix(PREFIX)?.strip_prefix(key)?.strip_prefix('='))
}

/// Tags allow few characters, so any other byte becomes `+` and two hex digits.
fn escape(text: &str) -> String {
    let escaped = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"._-/".contains(&byte) {
            char::from(byte).into()
        } else {
            format!("+{byte:02x}")
        }
    };
    text.bytes().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Record;

    #[test]
    fn version_1_tags_keep_their_form_and_a_name_cannot_forge_one() {
        let record = Record::example().with(|record| record.spec.volume_name = "a,cistern1/nonce=x".into());
        let tags = encode(&Label::new("default", &record, "00ff")).join(",");
        assert_eq!(
            tags,
            "cistern1/installation=default,cistern1/nonce=00ff,cistern1/name=a+2ccistern1/nonce+3dx,\
             cistern1/content=ext4,cistern1/claim=team/db/0c5f1f0e-8a55-4b0b-9d39-6f3d1c1f7a10"
        );
        assert_eq!((value(&tags, NONCE), value(&tags, INSTALLATION)), (Some("00ff"), Some("default")));
        assert_eq!(value("cistern2/nonce=1,other", NONCE), None);
    }
}

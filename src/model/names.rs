//! Checks of names and keys that users type.

use std::collections::BTreeMap;

use super::error::{ModelError, Result};

/// Whether `text` is letters, digits, `.`, `_` and `-`, with a letter or digit at each end. Such a name is safe in a
/// label, a tag, a path and an argument.
pub fn is_plain_name(text: &str, max_bytes: usize) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= max_bytes
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "._-".contains(c))
}

const KUBERNETES_PREFIXES: [&str; 2] = ["csi.storage.k8s.io/", "storage.kubernetes.io/"];

/// CSI's limit on a map of strings.
const MAX_BYTES: usize = 4096;

pub fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let lower = key.to_ascii_lowercase();
    known.iter().copied().min_by_key(|known| strsim::damerau_levenshtein(&known.to_ascii_lowercase(), &lower))
}

/// Returns the map with its keys in lower case. Fails on a key that is neither in `known` nor Kubernetes' own.
pub fn known_values(raw: &BTreeMap<String, String>, known: &[&str]) -> Result<BTreeMap<String, String>> {
    let invalid = |problem: String| Err(ModelError::invalid("parameters", problem));
    if raw.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return invalid("they are longer than 4 KiB".into());
    }
    let mut values = BTreeMap::new();
    for (key, value) in raw {
        let lower = key.to_ascii_lowercase();
        let kubernetes_own = KUBERNETES_PREFIXES.iter().any(|prefix| lower.starts_with(prefix));
        if !kubernetes_own && !known.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            return invalid(match nearest(key, known) {
                Some(nearest) => format!("{key:?} is unknown; the nearest known key is {nearest:?}"),
                None => format!("{key:?} is unknown; this class takes none"),
            });
        }
        if values.insert(lower, value.clone()).is_some() {
            return invalid(format!("{key:?} is given twice; keys are case-insensitive"));
        }
    }
    Ok(values)
}

//! Lists a source's objects, and gives each its path in the tree.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use super::bucket::{Bucket, Object};
use crate::{
    host::error::IoContext,
    model::id::digest,
    pods::{
        error::{PodError, Result},
        sync::{
            builder::normal_form,
            limits::{Limits, Tally},
        },
    },
};

pub struct Listing {
    pub entries: Vec<Entry>,
    pub revision: String,
}

pub struct Entry {
    pub object: Object,
    /// A digest of the object's key, ETag and size.
    pub stamp: String,
    /// Relative to the tree.
    pub path: PathBuf,
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.object.key.ends_with('/')
    }
}

impl Listing {
    /// Lists the folder or object at `path`. Fails if a tree cannot hold every object.
    pub fn read(bucket: &Bucket, path: &str, limits: Limits) -> Result<Self> {
        let (objects, prefix) = find(bucket, path, limits)?;
        let mut entries = Vec::new();
        for object in objects {
            let name = Path::new(object.key.strip_prefix(prefix.as_str()).unwrap_or(&object.key));
            let path = if name == Path::new("/") { Ok(PathBuf::new()) } else { normal_form(name) };
            let path = path.doing(format_args!("store the object {:?}", object.key))?;
            let stamp = digest(&[&object.key, &object.e_tag, &object.size.to_string()]);
            entries.push(Entry { object, stamp, path });
        }
        let mut keys = HashMap::new();
        for entry @ Entry { object: Object { key, size, .. }, path, .. } in &entries {
            if entry.is_folder() {
                if *size > 0 {
                    return Err(PodError::fetch(
                        bucket.name_of(key),
                        "it has contents, but no file's name can end in /",
                    ));
                }
            } else if let Some(other) = keys.insert(path, key) {
                let problem = format!("the keys {other:?} and {key:?} would be the same file; rename one of them");
                return Err(PodError::fetch(bucket.name_of(&prefix), problem));
            }
        }
        let revision = digest(&entries.iter().map(|entry| entry.stamp.as_str()).collect::<Vec<_>>());
        Ok(Self { entries, revision })
    }
}

/// Returns the objects, and the prefix of their keys that is left out of their paths.
fn find(bucket: &Bucket, path: &str, limits: Limits) -> Result<(Vec<Object>, String)> {
    let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
    let objects = list(bucket, &folder, limits)?;
    if !objects.is_empty() {
        return Ok((objects, folder));
    }
    // An empty listing is far more often a wrong path than a wish to publish nothing.
    let missing = || PodError::fetch(bucket.name_of(path), "there is no object there; check the path");
    let object = bucket.page(path, None)?.contents.into_iter().find(|object| object.key == path).ok_or_else(missing)?;
    Ok((vec![object], path.rsplit_once('/').map(|(folder, _)| format!("{folder}/")).unwrap_or_default()))
}

fn list(bucket: &Bucket, prefix: &str, limits: Limits) -> Result<Vec<Object>> {
    let (mut objects, mut token, mut tally) = (Vec::new(), None, Tally::new(limits));
    loop {
        let page = bucket.page(prefix, token.as_deref())?;
        for object in page.contents {
            let counted = tally.add_entry(Path::new(&object.key)).and_then(|()| tally.add_bytes(object.size));
            counted.doing(format_args!("accept {}", bucket.name_of(prefix)))?;
            objects.push(object);
        }
        token = page.next_continuation_token.filter(|token| !token.is_empty());
        match (page.is_truncated, &token) {
            (false, _) => return Ok(objects),
            (true, None) => return Err(PodError::fetch(bucket.name_of(prefix), "its listing is cut short")),
            (true, Some(_)) => {}
        }
    }
}

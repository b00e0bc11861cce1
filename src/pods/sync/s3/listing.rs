//! Lists a source's objects, and gives each its path in the tree.

use std::{
    collections::{HashMap, HashSet},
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
    /// The object only marks a folder.
    pub is_folder: bool,
}

impl Listing {
    /// Lists the folder or object at `path`. Fails if a tree cannot hold every object.
    pub fn read(bucket: &Bucket, path: &str, limits: Limits) -> Result<Self> {
        let (mut objects, prefix) = find(bucket, path, limits)?;
        // Some stores list in no fixed order.
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        let mut entries = Vec::new();
        for object in objects {
            let name = object.key.strip_prefix(prefix.as_str()).unwrap_or(&object.key).trim_start_matches('/');
            let path = normal_form(Path::new(name)).doing(format_args!("store the object {:?}", object.key))?;
            let stamp = digest(&[&object.key, object.version(), &object.size.to_string()]);
            entries.push(Entry { is_folder: object.key.ends_with('/'), object, stamp, path });
        }
        mark_folders(&mut entries)
            .and_then(|()| check_distinct(&entries))
            .map_err(|problem| PodError::fetch(bucket.name_of(&prefix), problem))?;
        let revision = digest(&entries.iter().map(|entry| entry.stamp.as_str()).collect::<Vec<_>>());
        Ok(Self { entries, revision })
    }
}

/// Takes an empty object for a folder's marker if other keys lie beneath it, as s3fs and Hadoop write them.
fn mark_folders(entries: &mut [Entry]) -> Result<(), String> {
    let mut folders = HashSet::from([PathBuf::new()]);
    for entry in entries.iter() {
        for folder in entry.path.ancestors().skip(usize::from(!entry.is_folder)) {
            if !folders.insert(folder.into()) {
                break;
            }
        }
    }
    for Entry { object: Object { key, size, .. }, is_folder, .. } in
        entries.iter_mut().filter(|entry| folders.contains(&entry.path))
    {
        if *size > 0 {
            return Err(format!("the key {key:?} is a folder, and yet it has contents; rename or delete it"));
        }
        *is_folder = true;
    }
    Ok(())
}

fn check_distinct(entries: &[Entry]) -> Result<(), String> {
    let mut keys = HashMap::new();
    for Entry { object: Object { key, .. }, path, .. } in entries.iter().filter(|entry| !entry.is_folder) {
        if let Some(other) = keys.insert(path, key) {
            return Err(format!("the keys {other:?} and {key:?} would be the same file; rename one of them"));
        }
    }
    Ok(())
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
    let object = bucket.page(path, None)?.objects.into_iter().find(|object| object.key == path).ok_or_else(missing)?;
    Ok((vec![object], path.rsplit_once('/').map(|(folder, _)| format!("{folder}/")).unwrap_or_default()))
}

fn list(bucket: &Bucket, prefix: &str, limits: Limits) -> Result<Vec<Object>> {
    let (mut objects, mut cursor, mut tally) = (Vec::new(), None, Tally::new(limits));
    loop {
        let page = bucket.page(prefix, cursor.as_ref())?;
        for object in page.objects {
            let counted = tally.add_entry(Path::new(&object.key)).and_then(|()| tally.add_bytes(object.size));
            counted.doing(format_args!("accept {}", bucket.name_of(prefix)))?;
            objects.push(object);
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(objects);
        }
    }
}

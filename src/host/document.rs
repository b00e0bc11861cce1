//! Small versioned JSON files. Writes are atomic, and a damaged or newer file is an error, never an absent one.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Condvar, Mutex, PoisonError},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::error::{HostError, IoContext, Result, if_exists};
use crate::work::{crash, tasks::locked};

const MAX_BYTES: u64 = 1 << 20;
const DRAFT_SUFFIX: &str = ".draft";

pub trait Document: Serialize + DeserializeOwned {
    /// The newest version.
    const VERSION: u32;
    /// Whether a change must survive a power cut.
    const DURABLE: bool = true;

    /// The version that this document is written with.
    fn version(&self) -> u32 {
        Self::VERSION
    }

    /// A second version inside the body, for a format that is also stored elsewhere than in files.
    fn inner_version(_body: &serde_json::Value) -> Option<u32> {
        None
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

/// The temporary name under which a document is written. The name is fixed, so that a crash's leftover is found again,
/// and a `Draft` therefore locks it against other threads.
struct Draft(PathBuf);

static DRAFTS_IN_USE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static DRAFT_FREED: Condvar = Condvar::new();

impl Draft {
    fn of(path: &Path, writer: &str) -> Self {
        let mut name = path.as_os_str().to_owned();
        name.push(format!("{DRAFT_SUFFIX}{writer}"));
        let name = PathBuf::from(name);
        let turn = DRAFT_FREED.wait_while(locked(&DRAFTS_IN_USE), |in_use| in_use.contains(&name));
        turn.unwrap_or_else(PoisonError::into_inner).insert(name.clone());
        Self(name)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        locked(&DRAFTS_IN_USE).remove(&self.0);
        DRAFT_FREED.notify_all();
    }
}

pub fn read<T: Document>(path: &Path) -> Result<Option<T>> {
    let mut text = Vec::new();
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    let opened = File::options().read(true).custom_flags(flags).open(path);
    let read = if_exists(opened.and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text)));
    if read.doing(format_args!("read {}", path.display()))?.is_none() {
        return Ok(None);
    }
    let unreadable = |problem: String| HostError::unreadable(path.display(), problem);
    let Versioned::<serde_json::Value> { version, body } =
        serde_json::from_slice(&text).map_err(|error| unreadable(error.to_string()))?;
    let version = version.max(T::inner_version(&body).unwrap_or(version));
    match version {
        0 => Err(unreadable("there is no format version 0".into())),
        _ if version > T::VERSION => Err(HostError::Newer { what: path.display().to_string(), version }),
        _ => serde_json::from_value(body).map(Some).map_err(|error| unreadable(error.to_string())),
    }
}

/// Reads every document in `directory`. One that cannot be read has its error, and does not stop the others.
pub fn read_all<T: Document>(directory: &Path) -> Result<Vec<(PathBuf, Result<T>)>> {
    let read_one = |path: PathBuf| read(&path).transpose().map(|outcome| (path, outcome));
    Ok(list(directory)?.into_iter().filter_map(read_one).collect())
}

/// The errors of the documents in `directory` that cannot be read.
pub fn unreadable<T: Document>(directory: &Path) -> Result<Vec<HostError>> {
    Ok(read_all::<T>(directory)?.into_iter().filter_map(|(_, outcome)| outcome.err()).collect())
}

/// Replaces the existing document at `path` without taking space, for when its filesystem is full. The text goes over
/// the blocks of the file `spare`, the two swap names, and the old document is the next spare.
pub fn replace_through<T: Document>(path: &Path, spare: &Path, body: &T) -> Result<()> {
    let replace = || {
        let (file, text) = (File::options().write(true).open(spare)?, text_of(body)?);
        file.write_all_at(&text, 0)?;
        file.set_len(text.len() as u64)?;
        file.sync_all()?;
        renameat_with(CWD, spare, CWD, path, RenameFlags::EXCHANGE)?;
        sync_parent::<T>(spare).and_then(|()| commit::<T>(path))
    };
    replace().doing(format_args!("write {}", path.display()))
}

pub fn write<T: Document>(path: &Path, body: &T) -> Result<()> {
    let Draft(draft) = &Draft::of(path, "");
    write_draft(draft, body)
        .and_then(|()| fs::rename(draft, path))
        .and_then(|()| commit::<T>(path))
        .doing(format_args!("write {}", path.display()))
}

/// Writes `path` only if it does not exist, even in a race with another machine; `writer` is unique to each. Returns
/// whether this call wrote the file. After `false` the file may still be the caller's, since NFS can repeat a request.
pub fn write_if_absent<T: Document>(path: &Path, writer: &str, body: &T) -> io::Result<bool> {
    let Draft(draft) = &Draft::of(path, writer);
    let linked = write_draft(draft, body).and_then(|()| fs::hard_link(draft, path));
    if_exists(fs::remove_file(draft))?;
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        linked => linked.and_then(|()| commit::<T>(path)).map(|()| true),
    }
}

pub fn remove<T: Document>(path: &Path) -> Result<()> {
    let Draft(draft) = &Draft::of(path, "");
    if_exists(fs::remove_file(draft))
        .and_then(|_| if_exists(fs::remove_file(path)))
        .and_then(|removed| removed.map_or(Ok(()), |()| commit::<T>(path)))
        .doing(format_args!("remove {}", path.display()))
}

/// Lists the documents in `directory`, and creates the directory if it is missing.
pub fn open_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(directory).doing(format_args!("create {}", directory.display()))?;
    list(directory)
}

pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory);
    let paths = entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = paths.doing(format_args!("list {}", directory.display()))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    Ok(paths)
}

fn write_draft<T: Document>(draft: &Path, body: &T) -> io::Result<()> {
    // A leftover draft may be a hard link to the finished file, so it is replaced and never overwritten.
    let create = || File::options().write(true).create_new(true).mode(0o600).open(draft);
    let mut file = match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            if_exists(fs::remove_file(draft)).and_then(|_| create())?
        }
        created => created?,
    };
    let written = file.write_all(&text_of(body)?).and_then(|()| if T::DURABLE { file.sync_all() } else { Ok(()) });
    written.inspect_err(|_| drop(fs::remove_file(draft)))
}

fn text_of<T: Document>(body: &T) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: body.version(), body })?)
}

fn commit<T: Document>(path: &Path) -> io::Result<()> {
    sync_parent::<T>(path).inspect(|()| crash::point(std::any::type_name::<T>()))
}

pub fn sync_parent<T: Document>(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) if T::DURABLE => File::open(parent)?.sync_all(),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        text: String,
    }

    impl Document for Note {
        const VERSION: u32 = 1;
    }

    #[test]
    fn the_first_writer_wins_and_leaves_no_draft() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("note.json");
        for text in ["first", "second"] {
            assert_eq!(write_if_absent(&path, text, &Note { text: text.into() }).unwrap(), text == "first");
        }
        assert_eq!(read(&path).unwrap(), Some(Note { text: "first".into() }));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn threads_that_write_one_document_all_succeed_and_leave_it_whole() {
        let directory = tempfile::tempdir().unwrap();
        let path = &directory.path().join("note.json");
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| {
                    for _ in 0..20 {
                        write(path, &Note { text: "same".into() }).unwrap();
                        assert_eq!(read(path).unwrap(), Some(Note { text: "same".into() }));
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_leftover_draft_is_never_written_through() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("note.json");
        write(&path, &Note { text: "first".into() }).unwrap();
        fs::hard_link(&path, &Draft::of(&path, "rival").0).unwrap();
        assert!(!write_if_absent(&path, "rival", &Note { text: "second".into() }).unwrap());
        assert_eq!(read(&path).unwrap(), Some(Note { text: "first".into() }));
    }

    #[test]
    fn damaged_and_newer_files_are_errors_not_absences() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("note.json");
        assert_eq!(read::<Note>(&path).unwrap(), None);
        for text in ["", "{", r#"{"text": "a"}"#, r#"{"version": 2, "text": "a"}"#] {
            fs::write(&path, text).unwrap();
            assert!(
                matches!(read::<Note>(&path), Err(HostError::Unreadable { .. } | HostError::Newer { .. })),
                "{text}"
            );
        }
    }
}

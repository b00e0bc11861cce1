//! The exports on which this agent has made volumes, so that it can search them even when the records are lost.

use std::path::PathBuf;

use tokio::sync::RwLock;

use crate::{
    host::{
        document::{self, Document},
        error::HostError,
    },
    model::{id::digest, nfs::Export},
    storage::error::Result,
    work::tasks::blocking,
};

impl Document for Export {
    const VERSION: u32 = 1;
}

pub struct History {
    directory: PathBuf,
    /// Held exclusively from the decision to forget an export until its note is gone.
    forgetting: RwLock<()>,
}

impl History {
    /// Opens the history in `directory`, and creates the directory if it is missing. Blocks.
    pub fn open(directory: PathBuf) -> Result<Self> {
        document::open_directory(&directory)?;
        Ok(Self { directory, forgetting: RwLock::default() })
    }

    pub async fn remember(&self, export: Export) -> Result<()> {
        let (_turn, path) = (self.forgetting.read().await, self.path(&export));
        blocking(move || match document::read::<Export>(&path) {
            Ok(Some(known)) if known == export => Ok(()),
            _ => Ok(document::write(&path, &export)?),
        })
        .await
    }

    /// Forgets the export unless `is_needed`. A `remember` that comes after that answer still counts.
    pub async fn forget_unless(&self, export: &Export, is_needed: impl FnOnce() -> bool) -> Result<()> {
        let (_turn, path) = (self.forgetting.write().await, self.path(export));
        if is_needed() {
            return Ok(());
        }
        Ok(blocking(move || document::remove::<Export>(&path)).await?)
    }

    /// The exports whose notes can be read.
    pub async fn all(&self) -> Result<Vec<Export>> {
        let directory = self.directory.clone();
        Ok(blocking(move || document::read_all(&directory))
            .await?
            .into_iter()
            .filter_map(|(_, note)| note.ok())
            .collect())
    }

    /// What is wrong with the notes that cannot be read. Blocks.
    pub fn unreadable(&self) -> Result<Vec<HostError>> {
        Ok(document::unreadable::<Export>(&self.directory)?)
    }

    fn path(&self, export: &Export) -> PathBuf {
        self.directory.join(format!("{}.json", digest(&[&export.source()])))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    async fn history_with_an_export(directory: &tempfile::TempDir) -> (History, Export) {
        let export: Export =
            serde_json::from_str(r#"{"server": "127.0.0.1", "share": "/srv", "mountOptions": []}"#).unwrap();
        let history = History::open(directory.path().into()).unwrap();
        history.remember(export.clone()).await.unwrap();
        (history, export)
    }

    #[tokio::test]
    async fn an_export_is_forgotten_only_when_it_is_not_needed() {
        let directory = tempfile::tempdir().unwrap();
        let (history, export) = history_with_an_export(&directory).await;
        history.forget_unless(&export, || true).await.unwrap();
        assert_eq!(history.all().await.unwrap(), std::slice::from_ref(&export));
        history.forget_unless(&export, || false).await.unwrap();
        assert_eq!(history.all().await.unwrap(), []);
    }

    #[tokio::test]
    async fn an_export_that_is_remembered_while_it_is_forgotten_stays() {
        let directory = tempfile::tempdir().unwrap();
        let (history, export) = history_with_an_export(&directory).await;
        let mut creation = Box::pin(history.remember(export.clone()));
        let start_the_creation = || {
            assert!((&mut creation).now_or_never().is_none());
            // Without its turn, the creation would find the note in this time and leave it at that.
            std::thread::sleep(Duration::from_millis(50));
            false
        };
        history.forget_unless(&export, start_the_creation).await.unwrap();
        creation.await.unwrap();
        assert_eq!(history.all().await.unwrap(), [export]);
    }
}

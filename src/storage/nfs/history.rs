//! The exports on which this agent has made volumes, so that it can search them even when the records are lost.

use std::path::PathBuf;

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

pub struct History(PathBuf);

impl History {
    /// Opens the history in `directory`, and creates the directory if it is missing. Blocks.
    pub fn open(directory: PathBuf) -> Result<Self> {
        document::open_directory(&directory)?;
        Ok(Self(directory))
    }

    pub async fn remember(&self, export: Export) -> Result<()> {
        let path = self.path(&export);
        blocking(move || match document::read::<Export>(&path) {
            Ok(Some(known)) if known == export => Ok(()),
            _ => Ok(document::write(&path, &export)?),
        })
        .await
    }

    pub async fn forget(&self, export: &Export) -> Result<()> {
        let path = self.path(export);
        Ok(blocking(move || document::remove::<Export>(&path)).await?)
    }

    /// The exports whose notes can be read.
    pub async fn all(&self) -> Result<Vec<Export>> {
        let directory = self.0.clone();
        Ok(blocking(move || document::read_all(&directory))
            .await?
            .into_iter()
            .filter_map(|(_, note)| note.ok())
            .collect())
    }

    /// What is wrong with the notes that cannot be read. Blocks.
    pub fn unreadable(&self) -> Result<Vec<HostError>> {
        Ok(document::unreadable::<Export>(&self.0)?)
    }

    fn path(&self, export: &Export) -> PathBuf {
        self.0.join(format!("{}.json", digest(&[&export.source()])))
    }
}

//! Lists the copies of volumes that are being removed. The API server looks at every record for such a list, so
//! removals that run at the same time share one.

use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::{
    model::{id::VolumeId, record::Record},
    node::error::Result,
    store::{Selection, Store},
    work::tasks::locked,
};

#[derive(Default)]
pub(super) struct CopyLister {
    waiting: Mutex<Vec<(VolumeId, oneshot::Sender<Vec<Record>>)>>,
    turn: tokio::sync::Mutex<()>,
}

impl CopyLister {
    /// The copies of `id`, from a live list that began after this call did.
    pub async fn copies_of(&self, store: &dyn Store, id: &VolumeId) -> Result<Vec<Record>> {
        loop {
            let (sender, mut answer) = oneshot::channel();
            locked(&self.waiting).push((id.clone(), sender));
            // Whoever has the turn lists for all that are waiting. If that fails, the others ask again.
            let turn = tokio::select! {
                biased;
                answer = &mut answer => match answer {
                    Ok(copies) => return Ok(copies),
                    Err(_) => continue,
                },
                turn = self.turn.lock() => turn,
            };
            let (ids, senders): (Vec<_>, Vec<_>) = std::mem::take(&mut *locked(&self.waiting)).into_iter().unzip();
            let copies = store.list(Selection::CopiesOf(&ids)).await?;
            for (id, sender) in ids.iter().zip(senders) {
                let own = copies.iter().filter(|copy| copy.identity.source.as_ref() == Some(id));
                drop(sender.send(own.cloned().collect()));
            }
            drop(turn);
            if let Ok(copies) = answer.await {
                return Ok(copies);
            }
        }
    }
}

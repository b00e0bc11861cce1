//! Applies edits of a bound claim's annotations to its volume, or says in an event why not. Every replica runs it.
//!
//! The record lists the annotations that have been dealt with. One from an earlier release has no list, and gets the
//! claim's as they are, so that an edit which had no effect then has none now.

use std::sync::Arc;

use super::{error::Result, provision::policies::check_policies};
use crate::{
    kube::{
        claim_index::ClaimIndex,
        claims::{Claim, Claims},
        classes::class_of,
        events::{Notice, about_claim},
        shared_watch::SharedWatch,
    },
    model::{
        annotations::{Annotations, PREFIX, SeenAnnotations},
        choices::{Choices, reject},
        claim::ClaimName,
        error::ModelError,
        failure::Failure,
        id::VolumeId,
        parameters::Parameters,
        policies::{POLICY_KEYS, VolumeKind, choose},
        record::Record,
        settings::Settings,
    },
    store::{Store, cache::Index, reconcile::reconcile_queue},
    work::{queue::Requeue, tasks::Tasks},
};

const CONCURRENCY: usize = 4;
const IGNORED: &str = "AnnotationIgnored";

#[derive(Clone)]
pub struct AnnotationEdits {
    pub claims: Claims,
    pub store: Arc<dyn Store>,
}

impl AnnotationEdits {
    pub fn start(self, tasks: &Tasks, index: &ClaimIndex, claim_watch: &mut SharedWatch<Arc<Claim>>) {
        let (store, index, mut edits) = (self.store.clone(), index.clone(), index.follow_edits());
        let queue = reconcile_queue(tasks, CONCURRENCY, move |name| self.clone().reconcile(name));
        let woken = queue.clone();
        claim_watch.subscribe(move |_, claim| {
            if let Some(claim) = claim.filter(|claim| may_have_edits(&*store, claim)) {
                woken.push(claim.reference.clone().into());
            }
        });
        tasks.background(async move {
            while let Some(name) = edits.recv().await {
                if index.named(&name.namespace, &name.name).is_some() {
                    queue.push(name);
                }
            }
        });
    }

    async fn reconcile(self, name: ClaimName) -> Result<Requeue> {
        let claim = self.claims.named(&name.namespace, &name.name).await?;
        let Some(claim) = claim.filter(|claim| claim.bound_to.is_some()) else { return Ok(Requeue::No) };
        // A move takes the PersistentVolume away for a moment.
        let Some(handle) = self.claims.bound_handle(&claim).await? else { return Ok(Requeue::WithBackoff) };
        let Some(id) = VolumeId::parse(&handle) else { return Ok(Requeue::No) };
        let Some(record) = self.store.find(&id).await?.filter(Record::is_usable) else { return Ok(Requeue::No) };
        let now = SeenAnnotations::of(&claim.annotations);
        let (mut seen, mut settings) =
            (record.seen_annotations().unwrap_or(&now).clone(), record.identity.settings.clone());
        let (mut notices, mut requeue, about) = (Vec::new(), Requeue::No, || about_claim(claim.reference.clone()));
        match Annotations::parse(&claim.annotations) {
            Err(error) => {
                notices.push(Notice::warning(about(), IGNORED, format!("{error}; no edit applies until then")));
            }
            Ok(annotations) => {
                for key in seen.changes_in(&now) {
                    if !POLICY_KEYS.contains(&key) {
                        let why = reject(key, "it is read only when a volume is made, so this edit changes nothing");
                        notices.push(Notice::warning(about(), IGNORED, why));
                        seen.take(key, &now);
                        continue;
                    }
                    match self.with_policy(key, &claim, &annotations, &record, &settings).await {
                        Ok(changed) => {
                            let value = annotations.get(key).unwrap_or("its class's default");
                            let message = format!("{PREFIX}{key} is now {value}");
                            notices.push(Notice::normal(about(), "AnnotationApplied", message));
                            settings = changed;
                            seen.take(key, &now);
                        }
                        Err(error) => {
                            requeue = if error.is_transient() { Requeue::WithBackoff } else { requeue };
                            notices.push(Notice::warning(about(), IGNORED, error));
                        }
                    }
                }
            }
        }
        let edited = record.with(|record| {
            record.identity.settings = settings;
            record.edit_volume(|volume| volume.annotations = Some(seen));
        });
        if edited != record {
            self.store.update(&edited).await?;
        }
        for notice in notices {
            notice.post(self.claims.client()).await;
        }
        Ok(requeue)
    }

    /// Returns `settings` with the policy `key` as the claim and its class have it now.
    async fn with_policy(
        &self,
        key: &str,
        claim: &Claim,
        annotations: &Annotations,
        record: &Record,
        settings: &Settings,
    ) -> Result<Settings> {
        let client = self.claims.client();
        let class = class_of(client, &claim.terms).await?;
        let class = class.ok_or_else(|| ModelError::Waiting("the claim's class, which says what is allowed".into()))?;
        let class = Parameters::parse(&class.parameters.unwrap_or_default())?;
        let choices = Choices { class: &class, claim: annotations };
        choices.check_allowed(annotations.get(key).map(|_| key))?;
        // The other policies are left out, since one of them may have been deleted since.
        let mut chosen = Settings::default();
        choose(key, &choices, VolumeKind::of(record), &mut chosen)?;
        check_policies(client, &chosen).await?;
        let mut changed = settings.clone();
        choose(key, &choices, VolumeKind::of(record), &mut changed)?;
        Ok(changed)
    }
}

/// Whether the claim is bound, and the cache does not show that its annotations have been dealt with.
fn may_have_edits(store: &dyn Store, claim: &Claim) -> bool {
    let Some(name) = &claim.bound_to else { return false };
    let mut records = store.cache().indexed(Index::namesakes(&claim.reference));
    records.retain(|record| record.identity.volume_name == *name && record.is_usable());
    let now = SeenAnnotations::of(&claim.annotations);
    records.iter().any(|record| record.seen_annotations() != Some(&now))
        || records.is_empty() && !claim.annotations.is_empty()
}

//! Posts an event on a claim when its volume's header has followed its Secret, or has failed to. Every replica runs it.

use kube::Client;

use crate::{
    kube::{
        claims::{Claims, bound_claim},
        events::{Notice, about_claim},
    },
    model::{encryption::HeaderStatus, record::Record},
    store::{Store, cache::Change},
    work::tasks::Tasks,
};

pub fn start(tasks: &Tasks, client: Client, store: &dyn Store) {
    let (mut changes, claims) = (store.cache().follow_all(), Claims::new(client));
    tasks.background(async move {
        while let Some(Change { before, after }) = changes.recv().await {
            if let Some(record) = after.filter(|record| !record.id().is_snapshot() && record.intake().is_none())
                && let Some(outcome) = news(before.as_deref().and_then(header_of), header_of(&record))
            {
                post(&claims, &record, outcome).await;
            }
        }
    });
}

fn header_of(record: &Record) -> Option<&HeaderStatus> {
    record.status.header.as_deref()
}

/// The outcome of a rotation, if one has ended between the two.
fn news<'a>(before: Option<&HeaderStatus>, after: Option<&'a HeaderStatus>) -> Option<Result<(), &'a str>> {
    let after = after.filter(|after| Some(*after) != before)?;
    let was_set = before.is_some_and(|before| before.fingerprint.is_some() || before.rotation_failure.is_some());
    after.rotation_failure.as_deref().map(Err).or((was_set && after.fingerprint.is_some()).then_some(Ok(())))
}

async fn post(claims: &Claims, record: &Record, outcome: Result<(), &str>) {
    // The volume may have gone to another claim than the one that it was made for.
    let bound = claims.volume(&record.identity.volume_name).await.ok().flatten().as_ref().and_then(bound_claim);
    let Some(claim) = bound.or_else(|| record.identity.claim.clone()).map(about_claim) else { return };
    let notice = match outcome {
        Ok(()) => Notice::normal(claim, "PassphraseRotated", "the volume now has its Secret's passphrase"),
        Err(why) => Notice::warning(claim, "PassphraseNotRotated", why),
    };
    notice.post(claims.client()).await;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_first_passphrase_is_no_news_and_each_later_outcome_is() {
        let with = |hash: &str| -> HeaderStatus {
            serde_json::from_value(json!({"exists": true, "fingerprint": {"salt": "s", "hash": hash}})).unwrap()
        };
        let (old, new) = (with("a"), with("b"));
        let failed = HeaderStatus { rotation_failure: Some("why".into()), ..old.clone() };
        assert_eq!(news(Some(&HeaderStatus::default()), Some(&old)), None);
        assert_eq!(news(None, Some(&old)), None);
        assert_eq!(news(Some(&old), Some(&new)), Some(Ok(())));
        assert_eq!(news(Some(&old), Some(&failed)), Some(Err("why")));
        assert_eq!(news(Some(&failed), Some(&failed)), None);
        assert_eq!(news(Some(&failed), Some(&old)), Some(Ok(())));
    }
}

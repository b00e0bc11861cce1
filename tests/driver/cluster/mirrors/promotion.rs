//! What a promotion takes from its source, and what becomes of that source.

use super::*;

const REPLACED: &str = "replaced by its mirror, claim default/copy";

/// A mirror, and a published source that has been written to since the last transfer.
async fn behind_its_source(pair: &Pair, claim: &Claim) -> (Volume, Volume) {
    let (source, mirror) = establish(pair, claim).await;
    await_status("copy", "established", "").await;
    source.mount(&pair.cluster.node).await;
    source.scribble(4096..4160, 2);
    (source, mirror)
}

async fn await_promoted(pair: &Pair) {
    eventually("the promotion", async || intake_on(&pair.far).is_null()).await;
}

async fn takes_the_last_changes(begin: fn()) {
    let (pair, claim) = (Pair::start(Backend::File, Backend::File).await, Claim::create("db"));
    let (node, (source, mirror)) = (&pair.cluster.node, behind_its_source(&pair, &claim).await);
    begin();
    eventually("the wait for the pod", async || {
        let record = intake_on(&pair.far);
        assert!(record.is_object(), "the mirror was promoted while a pod had its source");
        record["status"]["obstacle"].to_string().contains("it is mounted at")
    })
    .await;
    eventually("the source's node learn it", async || {
        source
            .stats(node)
            .await
            .unwrap()
            .volume_condition
            .is_some_and(|it| it.abnormal && it.message.contains(REPLACED))
    })
    .await;
    assert_refused(source.for_pod("next").publish(node, false).await, Code::FailedPrecondition, REPLACED);
    source.scribble(8192..8256, 3);
    let latest = source.bytes();
    source.unmount(node).await;
    await_promoted(&pair).await;
    assert!(mirror.bytes_on(&pair.far).await == latest);
    assert_refused(source.stage(node).await, Code::FailedPrecondition, REPLACED);
    assert!(claim.events().contains(REPLACED));

    // With no other copy left, the source is given back as it was.
    Claim::from(&api::get(api::CLAIM, "copy").unwrap()).vanish();
    mirror.delete(&pair.cluster.controller).await.unwrap();
    eventually("the source given back", async || source.stage(node).await.is_ok()).await;
    assert!(source.bytes_on(node).await == latest);
    pair.await_records(1, 0).await;
}

fn set_promoted() {
    change("copy", json!({"state": "promoted"}));
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_planned_promotion_takes_the_last_changes_and_fences_the_source() {
    takes_the_last_changes(set_promoted).await;
}

mod slow {
    use super::*;
    use crate::support::cluster::{assert_says, prepare_node};

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn deleting_the_relationship_takes_the_last_changes_and_fences_the_source() {
        takes_the_last_changes(|| api::delete(KIND, "copy")).await;
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn force_does_not_wait_for_a_source_that_is_in_use_and_still_fences_it() {
        let (pair, claim) = (Pair::start(Backend::File, Backend::File).await, Claim::create("db"));
        let (node, (source, _)) = (&pair.cluster.node, behind_its_source(&pair, &claim).await);
        change("copy", json!({"force": true}));
        promote("copy").await;
        source.unmount(node).await;
        assert_refused(source.stage(node).await, Code::FailedPrecondition, REPLACED);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_promotion_can_be_called_off_and_a_switch_there_and_back_loses_no_write() {
        let (pair, claim) = (Pair::start(Backend::File, Backend::File).await, Claim::create("db"));
        let (node, (source, mirror)) = (&pair.cluster.node, behind_its_source(&pair, &claim).await);
        set_promoted();
        await_status("copy", "promoting", "it is mounted at").await;
        change("copy", json!({"state": "established"}));
        source.unmount(node).await;
        eventually("the source given back", async || source.stage(node).await.is_ok()).await;
        let mut expected = rewrite(&pair, &source, 0..64, 3).await;
        promote("copy").await;

        claim.patch(json!({"metadata": {"annotations": {"cistern.dev/mirrorRelationship": "db"}}}));
        relate("db", "copy", "reestablished");
        await_status("db", "established", "").await;
        mirror.mount(&pair.far).await;
        assert!(mirror.bytes() == expected);
        mirror.scribble(64..128, 4);
        expected = mirror.bytes();
        mirror.unmount(&pair.far).await;
        promote("db").await;
        assert!(source.bytes_on(node).await == expected);
        assert_refused(mirror.stage(&pair.far).await, Code::FailedPrecondition, "claim default/db");
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_source_that_returns_loses_its_pods_and_keeps_its_data_also_through_a_move() {
            let (mut pair, claim) = (Pair::start(Backend::File, Backend::File).await, Claim::create("db"));
            let (source, mirror) = behind_its_source(&pair, &claim).await;
            let unsent = source.bytes();
            create_pod(&pair.cluster.node, &["db"]);
            lose(&mut pair.cluster.node).await;
            promote("copy").await;
            assert!(mirror.bytes_on(&pair.far).await != unsent);

            let node = &mut pair.cluster.node;
            node.run().await;
            set_ready(node, "True");
            assert_refused(source.for_pod("next").publish(node, false).await, Code::FailedPrecondition, REPLACED);
            eventually("the eviction", async || {
                api::get("Pod", "db").unwrap()["metadata"]["deletionTimestamp"].is_string()
            })
            .await;
            assert!(Claim::from(&api::get(api::CLAIM, "copy").unwrap()).events().contains("UnplannedPromotion"));
            api::erase("Pod", "db");
            source.unmount(node).await;
            assert_refused(source.stage(node).await, Code::FailedPrecondition, REPLACED);

            let third = pair.cluster.add_node(prepare_node()).await;
            assert_says(&format!("move db --to {} --yes", third.name), true, &[]);
            let moved = claim.volume_on(&third);
            assert_refused(moved.stage(&third).await, Code::FailedPrecondition, REPLACED);
            claim.patch(json!({"metadata": {"annotations": {"cistern.dev/divergeFrom": "copy"}}}));
            eventually("the source given back", async || moved.stage(&third).await.is_ok()).await;
            assert!(moved.bytes_on(&third).await == unsent);
        }
    }
}

//! `cistern failover`, and a move of the mirror itself.

mod slow {
    use super::super::*;
    use crate::support::{
        api::VOLUME,
        cluster::{assert_says, prepare_node},
        operations::await_end,
    };

    /// The volume behind the claim of a mirror, whose PersistentVolume is retained.
    fn retained_volume(claim: &Value) -> String {
        let spec = api::get(VOLUME, claim["spec"]["volumeName"].as_str().unwrap()).unwrap()["spec"].take();
        assert_eq!(spec["persistentVolumeReclaimPolicy"], "Retain");
        spec["csi"]["volumeHandle"].as_str().unwrap().into()
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_dead_nodes_claim_gets_its_mirror_and_the_source_is_fenced_and_retained() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let claim = Claim::create("db");
        let (source, mirror) = establish(&pair, &claim).await;
        await_status("copy", "established", "").await;
        let synced = source.bytes_on(&pair.cluster.node).await;
        let newer = rewrite(&pair, &source, 4096..4160, 2).await;
        create_pod(&pair.cluster.node, &["db"]);
        let failover = format!("failover {}", pair.cluster.node.name);
        assert_says(&format!("{failover} --accept-data-loss"), false, &["is ready"]);

        lose(&mut pair.cluster.node).await;
        assert_says(&failover, false, &["default/db", "LOSES THE WRITES SINCE", "AGE", "--accept-data-loss"]);
        assert_eq!(claim.volume_on(&pair.cluster.node).id, source.id);
        assert_says(&format!("{failover} --accept-data-loss"), true, &["default/db now has its mirror's volume"]);
        assert_eq!(claim.volume_on(&pair.far).id, mirror.id);
        assert!(mirror.bytes_on(&pair.far).await == synced && api::get("Pod", "db").is_none());
        assert_eq!(retained_volume(&api::get(api::CLAIM, "copy").unwrap()), source.id);

        set_ready(&pair.cluster.node, "True");
        pair.cluster.node.run().await;
        assert_refused(source.stage(&pair.cluster.node).await, Code::FailedPrecondition, "claim default/db");
        assert_says("orphans --delete --yes", true, &["No orphans"]);
        let diverge = json!({"metadata": {"annotations": {"cistern.dev/divergeFrom": "db"}}});
        api::patch(api::CLAIM, "copy", diverge);
        eventually("the source given out", async || source.stage(&pair.cluster.node).await.is_ok()).await;
        assert!(source.bytes_on(&pair.cluster.node).await == newer);
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_failover_that_is_killed_at_any_step_finishes_and_can_be_mirrored_back() {
            for step in ["Withdraw", "Exchange", "SaveVolumes", "RemovePods"] {
                let mut pair = Pair::start(Backend::File, Backend::File).await;
                let claim = Claim::create("db");
                let (source, mirror) = establish(&pair, &claim).await;
                await_status("copy", "established", "").await;
                lose(&mut pair.cluster.node).await;
                let failover = format!("failover {} --accept-data-loss", pair.cluster.node.name);
                assert!(pair.cluster.controller.dies_during(&failover, step).await);
                pair.cluster.controller.run().await;
                await_end("Failover", &claim.volume_name, "Succeeded").await;
                assert_eq!(claim.volume_on(&pair.far).id, mirror.id);
                mirror.mount(&pair.far).await;
                mirror.scribble(0..8, 3);
                let latest = mirror.bytes();
                mirror.unmount(&pair.far).await;

                set_ready(&pair.cluster.node, "True");
                pair.cluster.node.run().await;
                change("copy", json!({"state": "reestablished"}));
                await_status("copy", "established", "").await;
                promote("copy").await;
                assert!(source.bytes_on(&pair.cluster.node).await == latest, "{step}");
            }
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_mirror_moves_and_goes_on_following_its_source() {
            let pair = Pair::start(Backend::File, Backend::File).await;
            let (source, _) = establish(&pair, &Claim::create("db")).await;
            await_status("copy", "established", "").await;
            let third = pair.cluster.add_node(prepare_node()).await;
            assert_says(&format!("drain {} --yes", pair.far.name), true, &["Moved default/copy"]);
            let mirror = Claim::from(&api::get(api::CLAIM, "copy").unwrap()).volume_on(&third);
            assert_refused(mirror.stage(&third).await, Code::FailedPrecondition, "it is a mirror");

            let first = await_status("copy", "established", "").await;
            let expected = rewrite(&pair, &source, 4096..4224, 2).await;
            await_transfer("copy", &first).await;
            pair.await_records(2, 0).await;
            pair.far.assert_clean();
            promote("copy").await;
            assert!(mirror.bytes_on(&third).await == expected);
        }
    }
}

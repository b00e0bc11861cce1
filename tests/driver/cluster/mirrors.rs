//! MirrorRelationships.

mod failover;
mod promotion;
mod together;

use serde_json::{Value, json};
use tonic::Code;

use crate::support::{
    Backend, Driver, Volume, api, assert_refused,
    cluster::Claim,
    eventually,
    pair::{Pair, await_midway, intake_on},
    sh,
};

const KIND: &str = "MirrorRelationship";
/// A transfer then happens only when a test asks for one.
const NEVER: &str = "0 0 29 2 *";

fn relate(local: &str, remote: &str, state: &str) {
    let mapping = json!({"localPVCName": local, "remotePVCName": remote});
    let spec = json!({"state": state, "volumeMappings": [mapping], "replicationSchedule": NEVER});
    api::create(KIND, json!({"metadata": {"name": local}, "spec": spec}));
}

fn change(name: &str, spec: Value) {
    api::patch(KIND, name, Value::from_iter([("spec", spec)]));
}

pub async fn await_status(name: &str, state: &str, words: &str) -> Value {
    let mut status = Value::Null;
    eventually(&format!("{name} {state}, saying {words:?}"), async || {
        let mut found = api::get(KIND, name).unwrap();
        status = found["status"].take();
        let is_current = status["observedGeneration"] == found["metadata"]["generation"];
        is_current && status["state"] == state && status["message"].as_str().unwrap_or_default().contains(words)
    })
    .await;
    status
}

/// Has one more transfer begin, by a schedule that names one second.
async fn transfer_now(name: &str) {
    change(name, json!({"replicationSchedule": sh("date -u -d '+1 second' '+%-S %-M %-H %-d %-m *'")}));
    await_status(name, "established", "").await;
}

pub async fn await_transfer(name: &str, earlier: &Value) -> Value {
    transfer_now(name).await;
    let mut status = Value::Null;
    eventually("a later sync", async || {
        status = await_status(name, "established", "").await;
        status["syncedAt"] != earlier["syncedAt"]
    })
    .await;
    status
}

/// A running pod that has these claims.
fn create_pod(node: &Driver, claims: &[&str]) {
    let volume = |name: &&str| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    let volumes: Value = claims.iter().map(volume).collect();
    let spec = json!({"nodeName": node.name, "volumes": volumes, "containers": [{"name": "main", "image": "none"}]});
    api::create("Pod", json!({"metadata": {"name": "db"}, "spec": spec}));
    api::patch_status("Pod", "db", json!({"phase": "Running"}));
}

fn set_ready(node: &Driver, status: &str) {
    api::patch_status("Node", &node.name, json!({"conditions": [{"type": "Ready", "status": status}]}));
}

async fn lose(node: &mut Driver) {
    node.kill().await;
    set_ready(node, "Unknown");
}

pub async fn promote(name: &str) {
    change(name, json!({"state": "promoted"}));
    await_status(name, "promoted", "").await;
}

/// A source on the near node, unpublished, and its mirror on the far one.
pub async fn establish(pair: &Pair, claim: &Claim) -> (Volume, Volume) {
    let source = pair.written(claim, 1024).await;
    source.unmount(&pair.cluster.node).await;
    let copy = Claim::annotated("default", "copy", "mirrorRelationship=copy");
    relate("copy", &claim.name, "established");
    let selected = || copy.object().unwrap()["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].take();
    eventually("a node chosen", async || selected() == pair.far.name).await;
    let mirror = pair.provision(&pair.far, Pair::request(&pair.far, &copy, 16)).await.unwrap();
    copy.take(&mirror).await;
    (source, mirror)
}

async fn rewrite(pair: &Pair, source: &Volume, kib: std::ops::Range<usize>, seed: u64) -> Vec<u8> {
    source.mount(&pair.cluster.node).await;
    source.scribble(kib, seed);
    let bytes = source.bytes();
    source.unmount(&pair.cluster.node).await;
    bytes
}

/// Gives how much of its source an increment of 128 KiB read.
async fn fails_over_mid_transfer_and_back(backend: Backend) -> u64 {
    let mut pair = Pair::start(backend, backend).await;
    let claim = Claim::create("db");
    let (source, mirror) = establish(&pair, &claim).await;
    let first = await_status("copy", "established", "").await;
    assert_refused(mirror.stage(&pair.far).await, Code::FailedPrecondition, "default/copy to promoted");
    assert_refused(mirror.cut(&pair.cluster.controller, "torn").await, Code::FailedPrecondition, "it is a mirror");

    let synced = rewrite(&pair, &source, 4096..4224, 2).await;
    let second = await_transfer("copy", &first).await;
    assert!((128 << 10..129 << 10).contains(&second["transferredBytes"].as_i64().unwrap()), "{second}");
    let read = intake_on(&pair.far)["status"]["progress"]["read"].as_u64().unwrap();
    // Each side keeps one snapshot.
    pair.await_records(2, 2).await;

    rewrite(&pair, &source, 0..16 << 10, 3).await;
    change("copy", json!({"bandwidthLimit": "1Mi"}));
    transfer_now("copy").await;
    await_midway(&pair.far).await;
    pair.cluster.node.kill().await;
    await_status("copy", "established", "the link to node").await;
    // Not even the loss of its mark may skip the undoing.
    std::fs::remove_file(pair.far.path(&format!("state/marks/{}.json", mirror.id))).unwrap();
    // The source's node still counts as ready. One back end shows that a promotion gives up on the source by itself,
    // and the other that a source which is to stay in use is not waited for.
    let diverge = || claim.patch(json!({"metadata": {"annotations": {"cistern.dev/divergeFrom": "copy"}}}));
    if backend != Backend::File {
        diverge();
    }
    promote("copy").await;
    mirror.mount(&pair.far).await;
    assert!(mirror.bytes() == synced, "the half of a transfer that had arrived must be undone");
    mirror.scribble(8192..8256, 4);
    let latest = mirror.bytes();
    mirror.unmount(&pair.far).await;

    // The old source returns, and is overwritten only once its claim agrees and no pod has it.
    pair.cluster.node.run().await;
    diverge();
    eventually("the source given back", async || source.stage(&pair.cluster.node).await.is_ok()).await;
    source.mount(&pair.cluster.node).await;
    relate("db", "copy", "reestablished");
    await_status("db", "invalid", "must agree").await;
    claim.patch(json!({"metadata": {"annotations": {"cistern.dev/mirrorRelationship": "db"}}}));
    change("db", json!({"bandwidthLimit": "1Gi"}));
    await_status("db", "reestablishing", "it is mounted at").await;
    source.unmount(&pair.cluster.node).await;
    await_status("db", "established", "").await;
    assert_refused(source.stage(&pair.cluster.node).await, Code::FailedPrecondition, "it is a mirror");
    api::delete(KIND, "db");
    pair.await_records(1, 1).await;
    assert!(source.bytes_on(&pair.cluster.node).await == latest);

    for volume in [source, mirror] {
        volume.delete(&pair.cluster.controller).await.unwrap();
    }
    pair.await_nothing_left().await;
    read
}

mod slow {
    use super::*;
    use crate::support::{
        cluster::{assert_says, prepare_node},
        http_get,
    };

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_drain_names_the_last_snapshot_of_a_mirror_whose_record_is_lost() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let (_, mirror) = establish(&pair, &Claim::create("db")).await;
        await_status("copy", "established", "").await;
        let (kind, name) = mirror.record_key();
        api::erase(kind, name);
        assert_says(&format!("drain {} --dry-run", pair.far.name), false, &["all that is left of a mirror"]);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_claim_that_becomes_a_mirror_while_its_move_has_stopped_moves_as_that_mirror() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let claim = Claim::create("db");
        let other = pair.written(&Claim::create("other"), 64).await;
        let expected = other.bytes();
        other.unmount(&pair.cluster.node).await;
        pair.written(&claim, 4).await.unmount(&pair.cluster.node).await;
        let there = format!("move db --to {} --yes", pair.far.name);
        pair.cluster.node.kill().await;
        assert_says(&format!("{there} --timeout 1s"), false, &["the move has stopped"]);
        pair.cluster.node.run().await;
        claim.annotate("mirrorRelationship", "db");
        relate("db", "other", "reestablished");
        await_status("db", "established", "").await;
        assert_says(&there, true, &["An earlier run", "Moved"]);
        let moved = claim.volume_on(&pair.far);
        assert_refused(moved.stage(&pair.far).await, Code::FailedPrecondition, "it is a mirror");
        promote("db").await;
        assert!(moved.bytes_on(&pair.far).await == expected);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn nothing_overwrites_the_only_good_copy() {
        const METRICS: &str = "127.0.0.1:19809";
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let claim = Claim::create("db");
        let (source, mirror) = establish(&pair, &claim).await;
        let first = await_status("copy", "established", "").await;
        source.expand(&pair.cluster.controller, 24).await.unwrap();
        let expected = rewrite(&pair, &source, 20_000..20_004, 2).await;
        await_transfer("copy", &first).await;
        assert_says("orphans", true, &["No orphans"]);

        // The source is lost, and its StatefulSet makes an empty claim of the same name.
        claim.vanish();
        source.delete(&pair.cluster.controller).await.unwrap();
        pair.written(&Claim::create("db"), 4).await;
        change("copy", json!({"replicationSchedule": "* * * * * *"}));
        await_status("copy", "failed", "has been made anew").await;
        change("copy", json!({"replicationSchedule": "often"}));
        await_status("copy", "invalid", "replicationSchedule").await;

        let before = mirror.record().unwrap();
        change("copy", json!({"state": "promoted"}));
        await_status("copy", "promoted", "").await;
        let expected = {
            mirror.mount(&pair.far).await;
            assert!(mirror.bytes() == expected);
            mirror.scribble(0..4, 3);
            mirror.bytes()
        };
        mirror.unmount(&pair.far).await;
        change("copy", json!({"state": "established", "replicationSchedule": NEVER}));
        await_status("copy", "invalid", "has data of its own").await;

        // etcd is restored to the middle of a transfer.
        let (kind, name) = mirror.record_key();
        api::patch(kind, name, json!({"spec": {"intake": before["spec"]["intake"]}, "status": {"progress": null}}));
        eventually("the intake refused", async || intake_on(&pair.far).is_null()).await;
        assert!(mirror.bytes_on(&pair.far).await == expected);

        change("copy", json!({"state": "promoted"}));
        await_status("copy", "promoted", "").await;
        change("copy", json!({"state": "reestablished"}));
        eventually("a mirror again", async || intake_on(&pair.far).is_object()).await;
        pair.cluster.controller.args.push(format!("--metrics-address={METRICS}"));
        pair.cluster.controller.restart().await;
        eventually("the lag", async || {
            http_get(METRICS, "/metrics").contains(r#"cistern_mirror_lag_seconds{namespace="default",name="copy"} "#)
        })
        .await;
        mirror.delete(&pair.cluster.controller).await.unwrap();
        pair.await_records(1, 0).await;
        pair.far.assert_clean();
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_mirror_of_a_file_volume_fails_over_mid_transfer_and_back() {
            assert_eq!(fails_over_mid_transfer_and_back(Backend::File).await, 16 << 20);
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_drain_avoids_the_mirrors_node_and_the_mirror_leaves_the_drained_one_mid_transfer() {
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let claim = Claim::create("db");
            let (source, mirror) = establish(&pair, &claim).await;
            let first = await_status("copy", "established", "").await;
            let drain = format!("drain {} --yes", pair.cluster.node.name);
            assert_says(&drain, false, &["has its mirror"]);
            assert_says(&format!("{drain} --to {} --dry-run", pair.far.name), true, &["one failure would take both"]);

            let _third = pair.cluster.add_node(prepare_node()).await;
            let expected = rewrite(&pair, &source, 0..16 << 10, 2).await;
            change("copy", json!({"bandwidthLimit": "1Mi"}));
            transfer_now("copy").await;
            await_midway(&pair.far).await;
            assert_says(&drain, true, &["No volume is left"]);
            pair.cluster.node.kill().await;
            change("copy", json!({"bandwidthLimit": "1Gi"}));
            eventually("a later sync", async || {
                api::get(KIND, "copy").unwrap()["status"]["syncedAt"] != first["syncedAt"]
            })
            .await;
            change("copy", json!({"state": "promoted"}));
            await_status("copy", "promoted", "").await;
            assert!(mirror.bytes_on(&pair.far).await == expected);
        }
    }
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_thin_mirror_reads_only_its_increments_and_fails_over_mid_transfer_and_back() {
        assert_eq!(fails_over_mid_transfer_and_back(Backend::Thin).await, 128 << 10);
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_thin_mirror_gives_back_what_its_source_has_freed() {
        let pair = Pair::start(Backend::Thin, Backend::Thin).await;
        let (source, mirror) = establish(&pair, &Claim::create("db")).await;
        let first = await_status("copy", "established", "").await;
        source.mount(&pair.cluster.node).await;
        // Of the MiB that it holds, all but the last two chunks go, and one of those keeps only its second half.
        sh(&format!("blkdiscard -fq -o 1M -l 896K {0}; blkdiscard -fqz -o 1920K -l 32K {0}", source.target));
        let bytes = source.bytes();
        source.unmount(&pair.cluster.node).await;
        await_transfer("copy", &first).await;

        let device = format!("/dev/{}/{}", pair.far.name, mirror.id);
        assert_eq!(sh(&format!("dmsetup status {device} | cut -d' ' -f4")), "256");
        assert!(std::fs::read(device).unwrap() == bytes);
    }
}

//! The sweep, and `cistern orphans`.

use std::{fs, os::unix::fs::FileExt};

use crate::support::{
    Backend, Driver, Volume,
    api::{self, VOLUME},
    cluster::{Claim, Cluster, as_node, assert_says, prepare_controller},
    eventually, sh,
};

const METRICS: &str = "127.0.0.1:19808";

async fn hasty_cluster(backend: Backend) -> Cluster {
    let (mut node, mut controller) = (as_node(Driver::prepare(backend, 256)), prepare_controller());
    let grace = if backend == Backend::File { "--orphan-grace=1s" } else { "--orphan-grace=8s" };
    node.args.push(grace.into());
    controller.args.extend([grace.into(), format!("--metrics-address={METRICS}")]);
    Cluster::of(node, controller).await
}

async fn await_metric(problem: &str, count: usize) {
    let line = format!("cistern_orphans{{problem=\"{problem}\"}} {count}\n");
    eventually(&line, async || {
        let page = crate::support::http_get(METRICS, "/metrics");
        page.contains(&line)
    })
    .await;
}

async fn await_event(volume: &Volume, words: &str) {
    let says = |message: String| message.contains(&volume.id) && message.contains(words);
    eventually(words, async || api::list("Event").iter().any(|event| says(event["message"].to_string()))).await;
}

fn is_stored(node: &Driver, claim: &Claim, volume: &Volume) -> bool {
    node.stored().iter().any(|name| name.contains(&volume.id) || *name == claim.volume_name)
}

/// Storage that looks like a volume, but is nobody's or another installation's.
fn add_foreign_storage(node: &Driver) {
    let (name, group) = ("local1-00000000000000000000000000000000-0000000000000000", &node.name);
    let label = format!(
        r#"{{"version": 1, "installation": "other", "volumeId": "{name}", "volumeName": "x", "madeAt": 1, "storage": {{"local": {{"content": "block"}}}}}}"#
    );
    let tags = ["installation=other", "nonce=0", "name=x", "content=block"]
        .map(|tag| format!("--addtag cistern1/{tag}"))
        .join(" ");
    sh(&match node.backend {
        Backend::File => {
            format!("cd {}/pool; touch {name}.img; echo '{label}' >{name}.json; echo text >notes.json", node.home)
        }
        Backend::Thick | Backend::Thin => {
            format!("lvcreate -qq -L 4M -n {name} {tags} {group}; lvcreate -qq -L 4M -n home {group}")
        }
        Backend::Nfs3 | Backend::Nfs4 => format!("mkdir {}/home", node.share()),
    });
}

async fn storage_without_a_record(backend: Backend) {
    let cluster = hasty_cluster(backend).await;
    let node = &cluster.node;
    add_foreign_storage(node);
    let foreign = node.stored();
    let claims = ["blank", "used", "retained", "wanted"].map(Claim::create);
    let (blank, used) = (cluster.bound_volume(&claims[0]).await, cluster.used_volume(&claims[1]).await);
    let (retained, wanted) = (cluster.bound_volume(&claims[2]).await, cluster.used_volume(&claims[3]).await);
    claims[2].retain(&retained).await;
    // The one that is to go comes last, so that the others have been through as many sweeps.
    wanted.lose_record();
    for (claim, volume) in [(&claims[2], &retained), (&claims[1], &used), (&claims[0], &blank)] {
        claim.vanish();
        volume.lose_record();
    }
    let stored = || {
        [&blank, &used, &retained, &wanted]
            .iter()
            .zip(&claims)
            .map(|(volume, claim)| is_stored(node, claim, volume))
            .collect::<Vec<_>>()
    };

    // Nothing can prove that a directory was never mounted.
    let blank_stays = backend.is_nfs();
    eventually("the sweep", async || is_stored(node, &claims[0], &blank) == blank_stays).await;
    await_metric("NoRecord", 2 + usize::from(blank_stays)).await;
    await_metric("RecordLost", 1).await;
    await_event(&used, "may hold data").await;
    await_event(&wanted, "cistern recover").await;
    assert_says("orphans --delete", false, &[&used.id, "default/used", "retained;", "RecordLost", "pass --yes"]);
    assert_eq!(stored(), [blank_stays, true, true, true]);

    assert_says("orphans --delete --yes", true, &[&format!("deleted {}", used.id)]);
    assert_eq!(stored(), [false, false, true, true]);
    assert_says(&format!("orphans --delete --yes {} {}", retained.id, wanted.id), false, &["still wanted"]);
    assert_eq!(stored(), [false, false, false, true]);
    claims[3].vanish();
    assert_says(&format!("orphans --delete --yes {}", wanted.id), true, &[]);
    assert_eq!(node.belongings(), foreign);
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn storage_without_a_record_is_reported_and_goes_unasked_only_if_no_user_had_it() {
    storage_without_a_record(Backend::File).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn the_sweep_waits_out_its_grace_and_believes_the_bytes_over_the_mark() {
    let mut cluster = Cluster::start().await;
    let claims = ["blank", "written"].map(Claim::create);
    let (blank, written) = (cluster.bound_volume(&claims[0]).await, cluster.bound_volume(&claims[1]).await);
    let image = fs::File::options().write(true).open(cluster.node.path(&format!("pool/{}.img", written.id)));
    image.unwrap().write_all_at(b"written elsewhere", 8192).unwrap();
    crate::support::cluster::lose_etcd();
    for _ in 0..2 {
        assert_says("orphans", true, &[&blank.id, &written.id, "never formatted"]);
    }
    cluster.node.args.push("--orphan-grace=1s".into());
    cluster.node.restart().await;
    eventually("the sweep", async || {
        cluster.node.stored().len() == 2 && cluster.node.log().contains("turns out to hold data")
    })
    .await;
    assert!(!assert_says("orphans", true, &[&written.id, "may hold data"]).contains(&blank.id));
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_record_without_an_owner_is_reported_and_deleted_only_on_request() {
    let cluster = hasty_cluster(Backend::File).await;
    let claims = ["stripped", "retained", "released", "bound"].map(Claim::create);
    let (stripped, retained) = (cluster.used_volume(&claims[0]).await, cluster.used_volume(&claims[1]).await);
    let (released, bound) = (cluster.used_volume(&claims[2]).await, cluster.used_volume(&claims[3]).await);
    claims[1].retain(&retained).await;
    claims[2].retain(&released).await;
    claims[0].vanish();
    claims[1].vanish();
    claims[2].delete();
    api::erase(VOLUME, &claims[3].volume_name);
    await_metric("NoOwner", 2).await;
    await_event(&stripped, "NoOwner").await;

    stripped.mount(&cluster.node).await;
    assert_says("orphans --delete --yes", false, &["is mounted at"]);
    stripped.assert_canary(1);
    stripped.unmount(&cluster.node).await;
    assert_says(&format!("orphans --delete --yes {}", released.id), false, &["is not an orphan"]);
    assert_says("orphans --delete --yes", true, &[&format!("deleted {}", stripped.id), &retained.id]);
    assert!(!is_stored(&cluster.node, &claims[0], &stripped));
    for volume in [retained, released, bound] {
        volume.assert_intact(&cluster.node).await;
    }
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_search_with_gaps_does_not_pass_for_a_clean_one() {
    let mut cluster = Cluster::start().await;
    assert_says("orphans", true, &["No orphans"]);
    sh(&format!("cd {}; mv pool away", cluster.node.home));
    assert_says("orphans", false, &["pool main was not searched"]);
    cluster.node.kill().await;
    assert_says("orphans --timeout 1s", false, &["did not answer"]);
    assert_says("orphans ../etc", false, &["write an id"]);
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn thick_volumes_without_a_record() {
        storage_without_a_record(Backend::Thick).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn directories_without_a_record() {
        storage_without_a_record(Backend::Nfs4).await;
    }
}

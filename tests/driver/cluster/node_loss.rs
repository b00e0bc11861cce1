//! Lost nodes and lost disks, and `cistern retire-node`.

use serde_json::json;
use tonic::Code;

use crate::support::{
    Driver, MIB, Volume,
    api::{self, CLAIM},
    assert_refused, block,
    cluster::{Claim, Cluster, as_node, assert_says, prepare_controller, prepare_node, records_of, register},
    eventually, sh,
};

fn create_pod(name: &str, claim: &Claim) {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim.name}}]);
    api::create(
        "Pod",
        json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "none"}], "volumes": volumes}}),
    );
}

fn names(kind: &str) -> Vec<String> {
    api::list(kind).iter().map(|object| api::name_of(object).into()).collect()
}

fn is_finalized(node: &Driver) -> bool {
    api::get("NodePools", &node.name).is_some_and(|report| report["metadata"]["finalizers"].is_array())
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn by_default_a_deleted_node_that_returns_has_its_claims_and_data() {
    let mut controller = prepare_controller();
    controller.args.push("--node-finalize".into());
    let mut cluster = Cluster::of(prepare_node(), controller).await;
    let volume = cluster.used_volume(&Claim::create("db")).await;
    // Even with it on, the deletion of a report is not the deletion of its node.
    eventually("the finalizer", async || is_finalized(&cluster.node)).await;
    let report = || api::get("NodePools", &cluster.node.name).map(|report| report["metadata"]["uid"].clone());
    let first = report();
    api::delete("NodePools", &cluster.node.name);
    eventually("a new report", async || report() != first && is_finalized(&cluster.node)).await;

    cluster.controller.args.pop();
    cluster.controller.restart().await;
    eventually("no finalizer", async || !is_finalized(&cluster.node)).await;
    cluster.node.kill().await;
    api::delete("Node", &cluster.node.name);
    api::delete("NodePools", &cluster.node.name);
    cluster.controller.restart().await;
    register(&cluster.node.name);
    cluster.node.run().await;
    volume.assert_intact(&cluster.node).await;
    assert_eq!(names(CLAIM), ["db"]);
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn retiring_a_node_shows_what_goes_spares_the_rest_and_leaves_the_storage() {
    let mut cluster = Cluster::start().await;
    let (doomed, spared) = (Claim::create("doomed"), Claim::create("spared"));
    let volume = cluster.used_volume(&doomed).await;
    let other = cluster.add_node(prepare_node()).await;
    spared.take(&cluster.provision_on(&other, &spared, 16).await.unwrap()).await;
    create_pod("doomed-pod", &doomed);
    create_pod("spared-pod", &spared);

    let retire = format!("retire-node {}", cluster.node.name);
    assert_says(&format!("{retire} --yes"), false, &["is ready"]);
    assert_says("retire-node misspelt --yes", false, &["has no local volume"]);
    api::delete("Node", &cluster.node.name);
    let shown =
        assert_says(&retire, false, &["default/doomed\n", "default/doomed-pod", &volume.id, "nothing was changed"]);
    assert!(!shown.contains("spared") && names(CLAIM).len() == 2);
    assert_says(&format!("{retire} --yes"), true, &["Retired"]);
    assert_eq!([names(CLAIM), names("Pod")], [["spared"], ["spared-pod"]]);
    assert_eq!((records_of(&cluster.node).len(), records_of(&other).len()), (0, 1));

    // The provisioner follows, and the node was not dead after all.
    volume.delete(&cluster.controller).await.unwrap();
    register(&cluster.node.name);
    cluster.node.restart().await;
    assert_says("recover", true, &["1 recovered"]);
    volume.assert_intact(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn retiring_a_pool_releases_only_what_it_has_lost() {
    let cluster = Cluster::start().await;
    let (lost, whole) = (Claim::create("lost"), Claim::create("whole"));
    let (gone, kept) = (cluster.used_volume(&lost).await, cluster.used_volume(&whole).await);
    let retire = format!("retire-node {} --pool main --yes", cluster.node.name);
    assert_says(&retire, false, &["has lost no volume"]);
    // A pool that cannot be read for some other reason has lost nothing.
    let identity = cluster.node.path("pool/.cistern-pool");
    sh(&format!("mv {identity} {identity}.away; mkdir {identity}"));
    assert_says(&retire, false, &["Is a directory"]);
    sh(&format!("rmdir {identity}; mv {identity}.away {identity}"));
    std::fs::remove_file(cluster.node.path(&format!("pool/{}.img", gone.id))).unwrap();
    assert_says(&retire, true, &["default/lost", "it is not in the pool"]);
    assert_eq!(names(CLAIM), ["whole"]);
    kept.assert_intact(&cluster.node).await;
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_dead_nodes_records_cost_the_others_nothing_and_go_in_one_step() {
        let mut cluster = Cluster::start().await;
        let template = cluster.bound_volume(&Claim::create("first")).await;
        let record = template.record().unwrap();
        let other = cluster.add_node(prepare_node()).await;
        cluster.node.kill().await;
        api::delete("Node", &cluster.node.name);
        let mut dead = Vec::new();
        for index in 0..200 {
            let (name, mut spec) = (format!("{index:032x}"), record["spec"].clone());
            dead.push(Volume { id: format!("local1-{name}-{index:016x}"), ..template.clone() });
            spec["volumeId"] = json!(dead[index].id);
            let metadata = json!({"name": name, "labels": {"cistern.dev/node": cluster.node.name}, "finalizers": record["metadata"]["finalizers"]});
            api::create("LogicalVolume", json!({"metadata": metadata, "spec": spec, "status": record["status"]}));
        }
        // A call that waited for the agent would end in other words.
        for outcome in futures::future::join_all(dead.iter().map(|volume| volume.delete(&cluster.controller))).await {
            assert_refused(outcome, Code::Unavailable, "cistern retire-node");
        }
        let before = records_of(&cluster.node);
        cluster.provision_on(&other, &Claim::create("new"), 16).await.unwrap();
        assert_eq!(records_of(&cluster.node), before, "nothing may keep writing to them");
        assert_says(&format!("retire-node {} --yes", cluster.node.name), true, &[]);
        assert!(records_of(&cluster.node).is_empty());
    }
}

mod guest {
    use super::*;

    /// From now on every read and write of the disk fails.
    fn kill_disk(driver: &Driver, index: usize, disk: &str) {
        sh(&format!("truncate -s 0 {}; losetup --set-capacity {disk}", driver.path(&format!("disk{index}"))));
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_dead_disk_fails_only_its_pool_which_takes_volumes_again_once_it_is_replaced() {
        let (node, mut disks) = Driver::on_disks("type: lvm", &[17, 17]);
        let with_second_pool = |node: &Driver| {
            let second = format!("default: true}}, {{name: second, type: file, path: {}/pool}}]", node.home);
            let config = std::fs::read_to_string(node.path("config")).unwrap();
            std::fs::write(node.path("config"), config.replace("}]", &format!(", {second}"))).unwrap();
        };
        with_second_pool(&node);
        let mut cluster = Cluster::of(as_node(node), prepare_controller()).await;
        let claims = ["a", "b"].map(Claim::create);
        let volumes = [cluster.used_volume(&claims[0]).await, cluster.used_volume(&claims[1]).await];
        let first_disk =
            sh(&format!("lvs --noheadings -o devices {}/{} | cut -d'(' -f1", cluster.node.name, volumes[0].id));
        let index = disks.iter().position(|disk| *disk == first_disk).unwrap();
        kill_disk(&cluster.node, index, &first_disk);

        let new = Claim::create("new");
        assert_refused(cluster.provision(&new).await, Code::ResourceExhausted, "missing a disk");
        let mut elsewhere = Cluster::request(&cluster.node, &Claim::create("elsewhere"), 16);
        elsewhere.parameters.insert("pool".into(), "second".into());
        cluster.controller.try_create(elsewhere).await.unwrap();
        assert_says(&format!("retire-node {} --pool main --yes", cluster.node.name), true, &["missing a disk"]);
        assert_eq!(names(CLAIM), ["b", "elsewhere", "new"]);
        volumes[1].assert_intact(&cluster.node).await;

        claims[0].vanish();
        assert_says("orphans --delete --yes", true, &[&format!("deleted {}", volumes[0].id)]);
        disks[index] = cluster.node.new_disk(2, 17);
        cluster.node.list_disks("type: lvm", &disks);
        with_second_pool(&cluster.node);
        cluster.node.restart().await;
        eventually("a whole pool", async || cluster.controller.available().await == 16 * MIB).await;
        cluster.provision(&new).await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_new_disk_repairs_a_mirror_so_that_it_survives_the_next_loss() {
        let layout = "type: lvm, raid: 1";
        let (mut driver, mut disks) = Driver::on_disks(layout, &[17, 17]);
        driver.run().await;
        let volume = driver.create("data", 8, block()).await;
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        let state = format!("lvs --noheadings -o sync_percent,lv_health_status {} 2>/dev/null | xargs", driver.name);
        eventually("the first sync", async || sh(&state) == "100.00").await;

        kill_disk(&driver, 0, &disks[0]);
        volume.write_canary(2).unwrap();
        disks.push(driver.new_disk(2, 17));
        driver.list_disks(layout, &disks);
        driver.restart().await;
        eventually("a whole mirror", async || sh(&state) == "100.00").await;
        volume.await_health(&driver, None).await;
        kill_disk(&driver, 1, &disks[1]);
        volume.assert_canary(2);
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_new_disk_grows_a_thin_pool_unless_it_carries_a_signature() {
        let layout = "type: lvm-thin, thinPool: pool";
        let (mut driver, mut disks) = Driver::on_disks(layout, &[81]);
        driver.run().await;
        let before = driver.available().await;
        disks.extend([driver.new_disk(1, 41), driver.new_disk(2, 41)]);
        sh(&format!("mkfs.ext4 -q {}", disks[1]));
        driver.list_disks(layout, &disks);
        driver.restart().await;
        assert!((28 * MIB..=40 * MIB).contains(&(driver.available().await - before)));
        assert!(driver.log().contains("carries a signature (ext4)"));
        assert_eq!(sh(&format!("wipefs -iO TYPE {}", disks[1])), "ext4");
    }
}

//! What the main calls cost, in the things that can be counted: processes and API calls. `make bench` times them.

use std::fs;

use crate::support::{Backend, Driver, sh};

/// It changes whenever a child of the driver ends.
fn faults_of_children(driver: &Driver) -> String {
    sh(&format!("cut -d' ' -f11 /proc/{}/stat", driver.pid()))
}

async fn publishing_and_stats_start_no_process(backend: Backend) {
    let driver = Driver::start(backend).await;
    let (volume, at_start) = (driver.volume("data").await, faults_of_children(&driver));
    volume.stage(&driver).await.unwrap();
    let staged = faults_of_children(&driver);
    assert_ne!(staged, at_start, "staging runs a program, and that has to show");

    volume.publish(&driver, false).await.unwrap();
    volume.stats(&driver).await.unwrap();
    assert_eq!(faults_of_children(&driver), staged);
    // Only NFS is flushed, which takes a process.
    volume.unpublish(&driver).await.unwrap();
    assert_eq!(faults_of_children(&driver) != staged, backend.is_nfs());
    volume.discard(&driver).await;
}

#[tokio::test]
async fn on_a_file_pool_publishing_and_stats_start_no_process() {
    publishing_and_stats_start_no_process(Backend::File).await;
}

#[tokio::test]
async fn a_pool_is_filled_exactly_by_creates_that_do_not_each_survey_it() {
    let driver = Driver::with_capacity(Backend::File, 80).await;
    let requests = (0..30).map(|index| driver.request(&format!("v{index}"), 4, crate::support::block()));
    let outcomes = futures::future::join_all(requests.map(|request| driver.try_create(request))).await;
    assert_eq!((outcomes.iter().flatten().count(), driver.available().await), (20, 0));
}

#[tokio::test]
async fn an_image_survives_the_loss_of_both_its_allocation_and_its_mark() {
    let mut driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();
    volume.unmount(&driver).await;
    driver.kill().await;
    let fingerprint = format!("cat {}/pool/{}.* | md5sum", driver.home, volume.id);
    let before = sh(&fingerprint);
    sh(&format!("cd {}/state; rm marks/*; f=$(echo records/*); jq '.status = {{}}' $f >new; mv new $f", driver.home));

    driver.run().await;
    crate::support::eventually("the refusal", async || driver.log().contains("its format mark is lost")).await;
    assert_eq!(sh(&fingerprint), before);
}

mod cluster {
    use std::collections::BTreeMap;

    use serde_json::Value;

    use super::*;
    use crate::support::cluster::{Claim, Cluster};

    /// The calls of Cistern's accounts that name one of `objects`, from the API server's audit log.
    fn calls_about(objects: &[&str]) -> BTreeMap<String, usize> {
        let log = fs::read_to_string(std::env::var("CISTERN_ACCOUNTS").unwrap() + "/audit.log").unwrap();
        let mut calls = BTreeMap::new();
        for line in log.lines().filter(|line| objects.iter().any(|name| line.contains(name))) {
            let event: Value = serde_json::from_str(line).unwrap();
            let role = event["user"]["username"].as_str().unwrap().rsplit('-').next().unwrap();
            let call = format!("{role} {} {}", event["verb"], event["objectRef"]["resource"]).replace('"', "");
            *calls.entry(call).or_default() += 1;
        }
        calls
    }

    #[tokio::test]
    #[ignore = "needs the lab: make check"]
    async fn a_create_takes_four_writes_and_few_reads() {
        let cluster = Cluster::start().await;
        let claim = Claim::create(&cluster.node.name);
        let volume = cluster.provision(&claim).await.unwrap();
        let claim_path = format!("persistentvolumeclaims/{}", claim.name);
        let calls = || calls_about(&[&claim_path, &claim.volume_name, volume.record_key().1]);
        let writes = |calls: BTreeMap<String, usize>| calls.into_iter().filter(|(call, _)| !call.contains(" get "));
        crate::support::eventually("the calls logged", async || {
            writes(calls()).map(|(_, count)| count).sum::<usize>() >= 4
        })
        .await;

        let expected = [
            ("controller create logicalvolumes", 1),
            ("controller patch persistentvolumeclaims", 1),
            ("node patch logicalvolumes", 2),
        ];
        assert_eq!(writes(calls()).collect::<Vec<_>>(), expected.map(|(call, count)| (call.into(), count)));
        // The call reads the claim once, or twice if the informer lags. The leak guard reads claim and PersistentVolume
        // when it is woken: by the record, and by each of the claim's two events that comes later.
        let most_reads = BTreeMap::from([
            ("controller get logicalvolumes", 1),
            ("controller get persistentvolumeclaims", 2 + 3),
            ("controller get persistentvolumes", 3),
            ("node get logicalvolumes", 1),
        ]);
        for (call, count) in calls().into_iter().filter(|(call, _)| call.contains(" get ")) {
            assert!(most_reads.get(call.as_str()).is_some_and(|most| count <= *most), "{call} in {:?}", calls());
        }
    }
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn over_nfs_publishing_and_stats_start_no_process() {
        publishing_and_stats_start_no_process(Backend::Nfs4).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn one_lvm_process_makes_and_mounts_many_volumes_and_is_replaced_if_it_dies() {
        let driver = Driver::start(Backend::Thin).await;
        driver.wrap("lvm", r#"echo "${1:-shell} $$" >>$HOME/runs; exec $REAL "$@""#);
        let shells = || sh(&format!("sed -n 's/^shell //p' {}", driver.path("runs")));
        for name in ["a", "b", "c", "d"] {
            driver.volume(name).await.mount(&driver).await;
        }
        // Beside it, there can be a survey at the start and one that falls due.
        let runs = fs::read_to_string(driver.path("runs")).unwrap();
        assert!(shells().lines().count() == 1 && runs.lines().count() <= 3, "{runs}");

        sh(&format!("kill -KILL {0}; while grep -qs 'State:.[RSD]' /proc/{0}/status; do sleep 0.1; done", shells()));
        driver.volume("e").await;
        assert_eq!((shells().lines().count(), driver.stored().len()), (2, 5));
    }
}

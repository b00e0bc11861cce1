//! Many calls at once, and calls among many mounts.

use std::fs;

use crate::support::{Backend, Driver, sh};

#[tokio::test]
async fn publishing_and_stats_do_not_read_the_mount_table() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    sh(&format!("cd {}; for n in {{1..40}}; do mount --mkdir -t tmpfs none $n/$(printf %0250d 0); done", driver.home));
    volume.mount(&driver).await;
    volume.stats(&driver).await.unwrap();
    let read = || sh(&format!("sed -n 's/^rchar: //p' /proc/{}/io", driver.pid())).parse::<usize>().unwrap();
    let before = read();
    for pod in 0..10 {
        volume.for_pod(&pod.to_string()).publish(&driver, false).await.unwrap();
        volume.stats(&driver).await.unwrap();
    }
    assert!(read() - before < 5 * fs::read("/proc/self/mountinfo").unwrap().len());
}

mod cluster {
    use super::*;
    use crate::support::{
        api,
        cluster::{Claim, Cluster, records_of},
        eventually,
    };
    use futures::future::join_all;

    #[tokio::test]
    #[ignore = "needs the lab: make check"]
    async fn deletions_share_their_lists_and_a_burst_raises_no_warning() {
        const COUNT: usize = 48;
        let mut cluster = Cluster::start().await;
        api::erase_all(&["Event"]);
        let claims: Vec<Claim> = (0..COUNT).map(|index| Claim::create(&format!("burst-{index}"))).collect();
        let create = async |claim| {
            let mut request = Cluster::request(&cluster.node, claim, 1);
            request.volume_capabilities = vec![crate::support::block()];
            let volume = cluster.controller.try_create(request).await.unwrap();
            claim.take(&volume).await;
            volume
        };
        let audit = || fs::read_to_string(std::env::var("CISTERN_ACCOUNTS").unwrap() + "/audit.log").unwrap();
        let start = audit().len();
        let volumes = join_all(claims.iter().map(create)).await;

        cluster.node.kill().await;
        let Cluster { controller, node, .. } = &mut cluster;
        let come_back = async {
            eventually("all doomed", async || {
                records_of(node).iter().all(|record| record["spec"]["state"] == "Doomed")
            })
            .await;
            node.run().await;
        };
        let (deleted, ()) = tokio::join!(join_all(volumes.iter().map(|volume| volume.delete(controller))), come_back);
        assert!(deleted.iter().all(Result::is_ok), "{deleted:?}");
        cluster.await_nothing_left().await;
        let is_list = |line: &&str| line.contains(r#""verb":"list""#) && line.contains("/logicalvolumes?");
        let lists = audit()[start..].lines().filter(is_list).count();
        assert!((1..COUNT * 3 / 4).contains(&lists), "{lists}");
        assert_eq!(api::list("Event").iter().find(|event| event["type"] == "Warning"), None);
    }
}

mod guest {
    use super::*;
    use crate::support::eventually;
    use futures::future::join_all;

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn copies_that_take_all_their_turns_hold_up_no_create_and_no_delete() {
        let driver = Driver::start(Backend::Nfs4).await;
        let source = driver.volume("source").await;
        // Each copy mounts the export afresh to read its source.
        driver.wrap("mount.nfs", r#"echo >>$HOME/copying; until [[ -e $HOME/go ]]; do sleep 1; done; exec $REAL "$@""#);
        let names: Vec<String> = (0..8).map(|index| format!("s{index}")).collect();
        let meanwhile = async {
            eventually("eight copies", async || fs::read(driver.path("copying")).is_ok_and(|lines| lines.len() >= 8))
                .await;
            driver.volume("other").await.delete(&driver).await.unwrap();
            assert!(!driver.log().contains("did not finish within"));
            fs::write(driver.path("go"), "").unwrap();
        };
        tokio::join!(join_all(names.iter().map(|name| source.snapshot(&driver, name))), meanwhile);
    }
}

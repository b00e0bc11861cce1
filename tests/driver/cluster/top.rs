//! `cistern top` and the metrics, for NFS volumes. `slow/tenants.rs` has them for local ones.

mod guest {
    use serde_json::Value;

    use crate::support::{
        Backend, Driver, Volume,
        cluster::{Claim, Cluster, as_node, assert_says, prepare_controller, prepare_node},
        eventually, http_get, sh,
    };

    const METRICS: &str = "127.0.0.1:19812";

    fn figure(name: &str, claim: &str, direction: &str) -> Option<f64> {
        let series =
            format!(r#"cistern_volume_io_{name}_total{{namespace="default",name="{claim}",direction="{direction}"}} "#);
        http_get(METRICS, "/metrics").lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    async fn io_shows_by_volume_on_any_node(backend: Backend) {
        let cluster = Cluster::of(as_node(Driver::prepare(backend, 0)), prepare_controller()).await;
        let (busy, idle) = (Claim::create("busy"), Claim::create("idle"));
        let made = [cluster.bound_volume(&busy).await, cluster.bound_volume(&idle).await];
        // This node comes later, so it has neither record.
        let mut client = prepare_node();
        client.args.extend(["--sample-interval=1s".into(), format!("--metrics-address={METRICS}")]);
        let client = cluster.add_node(client).await;
        let volumes = made.map(|volume| Volume::new(&client, volume.made, volume.capability));
        for volume in &volumes {
            volume.mount(&client).await;
        }
        eventually("both sampled", async || figure("bytes", "idle", "read").is_some()).await;

        let file = volumes[0].file("data");
        let write = format!("dd if=/dev/zero of={file} bs=4k count=10 oflag=direct status=none");
        sh(&format!("{write}; dd if={file} of=/dev/null bs=8k count=3 iflag=direct status=none"));
        eventually("the reads counted", async || figure("bytes", "busy", "read") == Some(24_576.0)).await;
        for (name, claim, direction, count) in [
            ("requests", "busy", "read", 3.0),
            ("requests", "busy", "write", 10.0),
            ("bytes", "busy", "write", 40_960.0),
            ("requests", "idle", "write", 0.0),
        ] {
            assert_eq!(figure(name, claim, direction), Some(count), "{name} {claim} {direction}");
        }

        let mut rows = Value::Null;
        eventually("the writes in top", async || {
            sh(&write);
            rows = assert_says("top -A -o json", true, &[]).parse::<Value>().unwrap()["items"].take();
            rows[0]["io"]["write"]["latencyMicros"].as_u64() > Some(0)
        })
        .await;
        assert!(rows[0]["claim"] == "busy" && rows[1]["io"]["write"]["iops"] == 0, "{rows}");
        for volume in &volumes {
            volume.unmount(&client).await;
        }
        eventually("the series gone", async || figure("bytes", "busy", "read").is_none()).await;
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn an_nfs4_volume_shows_its_own_io() {
        io_shows_by_volume_on_any_node(Backend::Nfs4).await;
    }

    mod long {
        #[tokio::test]
        #[ignore = "needs NFS: make storage-long"]
        async fn an_nfs3_volume_shows_its_own_io() {
            super::io_shows_by_volume_on_any_node(super::Backend::Nfs3).await;
        }
    }
}

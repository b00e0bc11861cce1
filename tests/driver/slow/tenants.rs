//! What a tenant sees with Kubernetes' roles `view` and `edit`, and what `top` and the metrics show.

use std::process::Command;

use serde_json::Value;

use super::service::Service;
use crate::support::{
    Driver, binary,
    cluster::{Claim, Cluster, assert_says, prepare_controller, prepare_node},
    eventually, http_get, sh,
};

const METRICS: &str = "127.0.0.1:9823";

/// A user who has a role in the namespace `kube-public`, and nothing else.
struct Tenant {
    kubeconfig: String,
}

impl Tenant {
    async fn with_role(role: &str, home: &Driver) -> Self {
        let kubeconfig = home.path(role);
        sh(&format!(
            "kubectl -n kube-public create rolebinding {role} --clusterrole {role} --user {role}er
             kubectl config view --raw -o json |
               jq '.users[0].user.as = \"{role}er\" | .contexts[0].context.namespace = \"kube-public\"' >{kubeconfig}"
        ));
        let tenant = Self { kubeconfig };
        eventually("the role aggregated", async || tenant.may("list volumereports")).await;
        tenant
    }

    fn may(&self, what: &str) -> bool {
        sh(&format!("kubectl --kubeconfig {} auth can-i {what} || true", self.kubeconfig)) == "yes"
    }

    fn run(&self, args: &str) -> (bool, String) {
        let mut command = Command::new(binary("CISTERN_BIN"));
        let output = command.args(args.split(' ')).env("KUBECONFIG", &self.kubeconfig).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_tenant_lists_explains_and_watches_its_own_volumes_and_no_others() {
    let mut node = prepare_node();
    node.args.extend(["--sample-interval=1s".into(), format!("--metrics-address={METRICS}")]);
    let cluster = Cluster::of(node, prepare_controller()).await;
    let _kubernetes = Service::role_aggregator(&cluster.controller);
    let own = cluster.used_volume(&Claim::annotated("kube-public", "mine", "")).await;
    let foreign = cluster.used_volume(&Claim::create("foreign")).await;
    own.snapshot(&cluster.controller, "of-mine").await;
    foreign.snapshot(&cluster.controller, "of-foreign").await;
    for volume in [&own, &foreign] {
        volume.mount(&cluster.node).await;
    }
    let viewer = Tenant::with_role("view", &cluster.node).await;
    let editor = Tenant::with_role("edit", &cluster.node).await;
    assert!(editor.may("create mirrorrelationships") && !viewer.may("create mirrorrelationships"));
    for forbidden in ["get logicalvolumes", "get nodepools", "create moves", "create reverts", "patch volumereports"] {
        assert!(!editor.may(forbidden), "{forbidden}");
    }

    let mut row = Value::Null;
    eventually("the writes in top", async || {
        own.write_canary(2).unwrap();
        row = viewer.run("top -o json").1.parse::<Value>().unwrap()["items"][0].clone();
        row["io"]["write"]["iops"].as_u64() > Some(0)
    })
    .await;
    assert!(row["claim"] == "mine" && row["io"]["write"]["bytesPerSecond"].as_u64() > Some(100_000), "{row}");
    assert!((5..50).contains(&row["usedPercent"].as_u64().unwrap()), "{row}");
    for (args, words) in
        [("volumes", "mine"), ("snapshots", "of-mine"), ("top --once", "mine"), ("explain mine", "it is bound")]
    {
        let (succeeded, output) = viewer.run(args);
        assert!(succeeded && output.contains(words) && !output.contains("foreign"), "{args}: {output}");
    }
    for args in ["volumes -n default", "volumes -A", "top -A --once", "explain default/foreign", "pools"] {
        let (succeeded, output) = viewer.run(args);
        assert!(
            !succeeded && !output.contains(&foreign.id) && !output.contains(&cluster.node.name),
            "{args}: {output}"
        );
    }

    assert_says("top -A --once", true, &["WRITES/S", "mine", "foreign"]);
    let metrics = http_get(METRICS, "/metrics");
    let written = |claim: &str| -> f64 {
        let is_it = |line: &&str| line.starts_with("cistern_volume_io_bytes_total") && line.contains("write");
        let line = metrics.lines().filter(is_it).find(|line| line.contains(claim)).expect(&metrics);
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert!(written("mine") >= written("foreign") + 1e6, "{metrics}");
    assert!(metrics.contains(r#"cistern_volume_used_ratio{namespace="kube-public",name="mine"} 0."#), "{metrics}");
    sh("kubectl -n kube-public delete rolebinding view edit");
}

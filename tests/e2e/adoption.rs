//! Volumes laid out as four other drivers leave them become Cistern's, under a running workload.

use serde_json::{Value, json};

use crate::support::{
    NODE_1, Namespace, Scenario,
    api::{self, CLAIM, CRD, Kind, PV, STATEFUL_SET},
    cistern, leaks,
    objects::{Edit, claim, pod, stateful_set},
    wait_for_output,
};

/// Each is a claim's name, and the content of the file `old` on its volume.
const DRIVERS: [&str; 4] = ["in-tree", "csi-nfs", "topolvm", "openebs"];
const TOPOLVM_ID: &str = "0b6f7a52-3c1e-4d8a-9f10-5e2d7c4b9a01";
const TOPOLVM_VOLUME: Kind = Kind("topolvm.io/v1", "LogicalVolume");
const OPENEBS_VOLUME: Kind = Kind("local.openebs.io/v1alpha1", "LVMVolume");

#[test]
#[ignore = "needs the lab: make e2e"]
fn other_drivers_volumes_are_adopted_with_their_data_and_claims() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("adoption");
    create_old_storage();
    create_old_resources(&scenario, namespace);
    scenario.apply(old_volumes());
    namespace.apply(
        DRIVERS.map(|name| claim(name, "").with_size("16Mi").with_spec(json!({"volumeName": format!("pv-{name}")}))),
    );
    for name in DRIVERS {
        namespace.objects(CLAIM).await_field(name, "/status/phase", "Bound");
    }
    let before = uids_and_specs(namespace);
    let reader = namespace.pod("reader-0");
    namespace.apply([stateful_set(&pod("reader", NODE_1, &["in-tree"]))]);
    wait_for_output(600, "a pod to read through kubelet's own NFS", "in-tree", || reader.try_run("cat /in-tree/old"));

    for name in DRIVERS {
        cistern::cli(&["adopt", &format!("{}/{name}", namespace.0), "--yes"]);
    }
    namespace.apply([stateful_set(&pod("reader", NODE_1, &DRIVERS))]);
    let read_all = format!("cat {}", DRIVERS.map(|name| format!("/{name}/old")).join(" "));
    wait_for_output(600, "a pod to read the old data", &DRIVERS.join("\n"), || reader.try_run(&read_all));
    let drivers: Vec<_> = api::all(PV).list().iter().map(|volume| volume["spec"]["csi"]["driver"].clone()).collect();
    assert_eq!(drivers, ["csi.cistern.dev"; 4], "every volume is Cistern's");
    assert_eq!(uids_and_specs(namespace), before, "the claims are as they were");
    for kind in [TOPOLVM_VOLUME, OPENEBS_VOLUME] {
        assert_eq!(api::all(kind).names(), [""; 0], "the old driver's resources are gone");
    }

    namespace.delete_all(&[STATEFUL_SET, CLAIM]);
    api::all(PV).delete_and_wait("pv-in-tree");
    let kept = NODE_1.run("cat /srv/nfs/by-hand/old && rm -r /srv/nfs/by-hand");
    assert_eq!(kept, "in-tree", "a directory that no driver made is kept");
    leaks::assert_none();
}

fn uids_and_specs(namespace: Namespace) -> Vec<Value> {
    namespace.objects(CLAIM).list().iter().map(|claim| json!([claim["metadata"]["uid"], claim["spec"]])).collect()
}

fn create_old_storage() {
    NODE_1.run(&format!(
        "set -e
        seed() {{ mkdir -p $1 && echo $2 >$1/old; }}
        seed /srv/nfs/by-hand in-tree; seed /srv/nfs/pv-csi-nfs csi-nfs
        seed /tmp/topolvm topolvm; seed /tmp/openebs openebs
        lvcreate -qq -V 32M --thinpool pool -n {TOPOLVM_ID} thin; mkfs.ext4 -q -d /tmp/topolvm /dev/thin/{TOPOLVM_ID}
        lvcreate -qq -y -L 32M -n pv-openebs thick; mkfs.ext4 -q -d /tmp/openebs /dev/thick/pv-openebs"
    ));
}

/// TopoLVM and OpenEBS each keep a resource of their own for a volume.
fn create_old_resources(scenario: &Scenario, namespace: Namespace) {
    let resource = |Kind(api_version, kind), name: &str, finalizer: &str| {
        let metadata = json!({"name": name, "finalizers": [finalizer]});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    };
    define(scenario, TOPOLVM_VOLUME, "Cluster");
    define(scenario, OPENEBS_VOLUME, "Namespaced");
    scenario.apply([resource(TOPOLVM_VOLUME, "pv-topolvm", "topolvm.io/logicalvolume")]);
    namespace.apply([resource(OPENEBS_VOLUME, "pv-openebs", "lvm.openebs.io/finalizer")]);
}

fn define(scenario: &Scenario, Kind(api_version, kind): Kind, scope: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let name = format!("{plural}.{group}");
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    scenario.apply([json!({"apiVersion": CRD.0, "kind": CRD.1}).named(&name).with_spec(json!({
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    }))]);
    api::all(CRD).await_condition(&name, "Established");
}

fn old_volumes() -> [Value; 4] {
    let server = NODE_1.ip();
    let affinity = |key: &str| {
        let expression = json!({"key": key, "operator": "In", "values": [NODE_1.name()]});
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}})
    };
    [
        old_volume("pv-in-tree", json!({"nfs": {"server": server, "path": "/srv/nfs/by-hand"}})),
        old_volume(
            "pv-csi-nfs",
            json!({"csi": {
                "driver": "nfs.csi.k8s.io",
                "volumeHandle": format!("{server}#srv/nfs#pv-csi-nfs##"),
                "volumeAttributes": {"server": server, "share": "/srv/nfs", "subdir": "pv-csi-nfs"},
            }}),
        ),
        old_volume(
            "pv-topolvm",
            json!({
                "csi": {"driver": "topolvm.io", "volumeHandle": TOPOLVM_ID, "fsType": "ext4"},
                "nodeAffinity": affinity("topology.topolvm.io/node"),
            }),
        ),
        old_volume(
            "pv-openebs",
            json!({
                "csi": {
                    "driver": "local.csi.openebs.io",
                    "volumeHandle": "pv-openebs",
                    "fsType": "ext4",
                    "volumeAttributes": {"openebs.io/volgroup": "thick"},
                },
                "nodeAffinity": affinity("openebs.io/nodename"),
            }),
        ),
    ]
}

fn old_volume(name: &str, source: Value) -> Value {
    json!({"apiVersion": PV.0, "kind": PV.1})
        .named(name)
        .annotated("pv.kubernetes.io/provisioned-by", source["csi"]["driver"].as_str().unwrap_or(""))
        .with_access_mode("ReadWriteOnce")
        .with_spec(json!({"capacity": {"storage": "32Mi"}, "persistentVolumeReclaimPolicy": "Delete"}))
        .with_spec(source)
}

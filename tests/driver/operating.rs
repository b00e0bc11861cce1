//! What an operator sees of a standalone driver: listings, metrics, logs, `doctor`, and a config that changes.

pub mod doctor;

use std::{fs, process::Command};

use serde_json::Value;
use tonic::Code;

use crate::support::{
    Backend, Driver, MIB, assert_refused, binary, cluster::assert_says, csi, eventually, http_get, map, sh,
};

fn words(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[tokio::test]
async fn the_listings_show_a_standalone_drivers_pools_volumes_and_snapshots() {
    let driver = Driver::with_capacity(Backend::File, 100).await;
    let volume = driver.create("data\tof\nmine", 16, driver.capability(&[])).await;
    volume.mount(&driver).await;
    sh(&format!("head -c 6M /dev/urandom >{0}; sync {0}", volume.file("half")));
    let percent = sh(&format!("df --output=pcent {} | tail -n 1", volume.target));
    volume.stats(&driver).await.unwrap();
    let snapshot = volume.snapshot(&driver, "nightly").await;

    let (node, volumes) = (&driver.name, words(&driver.list("volumes")));
    assert_eq!(volumes[0], "NAME NODE SIZE USED HEALTH");
    assert!(
        volumes[1].starts_with(&format!("data?of?mine {node} 16Mi [####"))
            && volumes[1].ends_with(&format!("] {percent} Ready")),
        "{volumes:?}"
    );
    assert_eq!(
        words(&driver.list("snapshots -o wide"))[1],
        format!("nightly {node} 16Mi Ready main {}", snapshot.snapshot_id)
    );
    assert_eq!(driver.list("shares"), "None found.\n");

    let held = 512
        * sh(&format!("stat -c %b {}.img", driver.path(&format!("pool/{}", snapshot.snapshot_id))))
            .parse::<i64>()
            .unwrap();
    let pool = serde_json::from_str::<Value>(&driver.list("pools -o json")).unwrap()["items"][0].take();
    assert_eq!([&pool["size"], &pool["available"], &pool["volumes"]], [100 * MIB, 84 * MIB - held, 1]);
    assert!((12..32).contains(&pool["usedPercent"].as_i64().unwrap()), "{pool}");
    assert_eq!(serde_saphyr::from_str::<Value>(&driver.list("pools -o yaml")).unwrap()["items"][0], pool);
    assert_says("pools --endpoint unix:///nowhere", false, &["nothing answers there"]);
}

#[tokio::test]
async fn the_listings_filter_and_sort() {
    let driver = Driver::with_capacity(Backend::File, 200).await;
    for (name, mib, written) in [("a", 32, None), ("b", 16, Some(8)), ("c", 64, Some(8))] {
        let volume = driver.create(name, mib, driver.capability(&[])).await;
        if let Some(written) = written {
            volume.mount(&driver).await;
            sh(&format!("head -c {written}M /dev/urandom >{0}; sync {0}", volume.file("data")));
            volume.stats(&driver).await.unwrap();
        }
    }
    let listed = |args: &str, field: &str| {
        let listing: Value = serde_json::from_str(&driver.list(&format!("{args} -o json"))).unwrap();
        listing["items"].as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect::<String>()
    };
    eventually("both uses", async || listed("volumes --sort-by use", "name") == "bca").await;
    assert_eq!(listed(&format!("volumes --sort-by size --pool main --node {}", driver.name), "name"), "cab");
    assert_eq!([listed("volumes --pool other", "name"), listed("volumes --node other", "name")], ["", ""]);
    assert_eq!([listed("pools --pool main", "pool"), listed("pools --node other", "pool")], ["main", ""]);
}

#[tokio::test]
async fn calls_are_counted_and_json_logs_carry_the_volumes_id() {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut driver = Driver::prepare(Backend::File, 64);
    driver.args.extend(["--log-format=json".into(), format!("--metrics-address={address}")]);
    driver.run().await;
    let volume = driver.volume("data").await;
    assert_refused(volume.publish(&driver, false).await, Code::FailedPrecondition, "stage it first");

    let page = http_get(&address, "/metrics");
    for line in [
        r#"cistern_rpc_duration_seconds_count{method="CreateVolume",code="Ok"} 1"#,
        r#"cistern_rpc_duration_seconds_count{method="NodePublishVolume",code="FailedPrecondition"} 1"#,
        &format!(r#"cistern_pool_available_bytes{{node="{}",pool="main"}} 33554432"#, driver.name),
    ] {
        assert!(page.contains(line), "{line} in {page}");
    }
    assert!(!page.contains(&volume.id) && !page.contains("cistern_pool_metadata_used_ratio{"));
    assert!(["/healthz", "/readyz"].iter().all(|path| http_get(&address, path).contains(" 200 ")));
    let lines: Vec<Value> = driver.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let levels: Vec<&Value> =
        lines.iter().filter(|line| line["volume"] == volume.id).map(|line| &line["level"]).collect();
    assert_eq!(levels, ["INFO", "WARN"]);
}

#[tokio::test]
async fn a_change_to_the_pools_applies_without_a_restart_and_a_mistake_changes_nothing() {
    let driver = Driver::with_capacity(Backend::File, 64).await;
    let volume = driver.volume("data").await;
    let first = fs::read_to_string(driver.path("config")).unwrap();
    let second = format!("default: true}}, {{name: more, type: file, path: {}}}]", driver.path("more-pool"));
    fs::write(driver.path("config"), first.replace("64Mi}]", &format!("96Mi, {second}"))).unwrap();
    // One pool's change can show before another's.
    let shows = async |mib, has_more| {
        driver.available().await == mib * MIB && driver.list("pools -o json").contains(r#""more""#) == has_more
    };
    eventually("the new pools", async || shows(64, true).await).await;
    let in_more = |name| csi::CreateVolumeRequest {
        parameters: map(&[("pool", "more")]),
        ..driver.request(name, 16, driver.capability(&[]))
    };
    driver.try_create(in_more("other")).await.unwrap().delete(&driver).await.unwrap();

    fs::write(driver.path("config"), format!("\n{}", first.replace("type: file", "type: lvm"))).unwrap();
    eventually("the refusal", async || driver.log().contains("stay as they were") && driver.log().contains("line 2"))
        .await;
    assert_eq!(driver.available().await, 64 * MIB);

    fs::write(driver.path("config"), first).unwrap();
    eventually("the old pool", async || shows(32, false).await).await;
    assert_refused(driver.try_create(in_more("late")).await, Code::InvalidArgument, "no node has a pool");
    volume.delete(&driver).await.unwrap();
}

mod alone {
    use super::*;

    #[test]
    #[ignore = "would hold other tests' mounts: make check"]
    fn doctor_gives_each_failure_with_its_fix() {
        let driver = Driver::prepare(Backend::File, 64);
        let (home, cistern) = (&driver.home, binary("CISTERN_BIN"));
        // For a machine that has LVM.
        fs::write(driver.path("lvm.conf"), r#"devices { global_filter = ["r|^/dev/loop|"] }"#).unwrap();
        let doctor = |setting: &str, args: &str| {
            let script = format!("{setting} {cistern} doctor --config {home}/config {args}");
            let mut unshare = Command::new("unshare");
            let output = unshare.args(["--mount", "sh", "-c", &script]).env("LVM_SYSTEM_DIR", home).output().unwrap();
            (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
        };
        let (kubelet, dir) = (
            format!("mkdir -p {home}/k/plugins_registry; mount --bind {home}/k {home}/k;"),
            format!("--kubelet-dir {home}/k"),
        );
        let microk8s = "mount -t tmpfs none /var; mkdir -p /var/snap/microk8s/common/var/lib/kubelet/plugins_registry;";
        let elsewhere = format!(
            "echo 'pools: [{{name: a, type: file, path: /no-such-pool}}]' >{home}/other; mount --bind {home}/other {home}/config;"
        );
        let no_tools = "mount -t tmpfs none /usr/sbin; PATH=/usr/bin";
        for (setting, args, phrase) in [
            (kubelet.as_str(), dir.as_str(), format!("run `mount --make-rshared {home}/k`")),
            (microk8s, "", "set the chart's node.kubeletDir to /var/snap/microk8s/common/var/lib/kubelet".into()),
            ("mount -t tmpfs none /var;", "", "run this on a node whose kubelet has started".into()),
            (
                no_tools,
                "--standalone",
                "losetup is missing, which file pools need\n      -> install the package mount".into(),
            ),
            (&elsewhere, "--host-lvm", "is in the container".into()),
            ("setpriv --bounding-set -sys_admin", "--standalone", "use sudo".into()),
            (&format!("mount --bind -o ro {home} {home};"), "--standalone", "choose another path".into()),
        ] {
            let (succeeded, output) = doctor(setting, args);
            assert!(!succeeded && output.contains(&phrase), "{phrase:?} in {output}");
        }
        let (succeeded, output) = doctor(&format!("{kubelet} mount --make-shared {home}/k;"), &dir);
        assert!(succeeded && output.contains("ok    pool main") && !output.contains('\x1b'), "{output}");
        assert!(!crate::support::exists(driver.path("pool")), "it must change nothing");
    }
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn doctor_makes_no_group_and_a_disk_that_is_listed_later_is_added_without_a_restart() {
        let (mut driver, mut disks) = Driver::on_disks("type: lvm", &[17]);
        let doctor = format!("doctor --standalone --config {}", driver.path("config"));
        // Of all loop devices, this host's LVM takes only the pool's disks.
        let assert_says = |args: &str, disks: &[String], succeeds: bool, phrase: &str| {
            let filter = format!(r#"global_filter = ["a#^({})$#", "r|^/dev/loop|"]"#, disks.join("|"));
            let (succeeded, output) = super::doctor::with_lvm_devices(&format!("use_devicesfile = 0 {filter}"), args);
            assert!(succeeded == succeeds && output.contains(phrase), "{phrase:?} in {output}");
        };
        assert_says(&doctor, &disks, true, "will be made from its devices");
        assert_eq!(sh(&format!("wipefs -i {}", disks[0])), "");
        driver.run().await;
        disks.push(driver.new_disk(1, 17));
        driver.list_disks("type: lvm", &disks);
        eventually("the second disk", async || driver.available().await == 32 * MIB).await;
        driver.stop().await;
        driver.list_disks("type: lvm-thin, thinPool: pool", &disks);
        // Cistern makes the pool only in a group that it has made.
        assert_says(&doctor, &disks, true, "No fault");
        assert_says(
            &format!("{doctor} --installation other"),
            &disks,
            false,
            "is not a thin pool\n      -> make one with `lvcreate",
        );
    }
}

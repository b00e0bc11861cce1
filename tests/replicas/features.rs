//! What works for a plain volume works for a replicated one.

use crate::{
    api::{self, VOLUME},
    csi::{
        self,
        volume_content_source::{SnapshotSource, Type},
    },
    lab::{Node, assert_says, eventually},
    volume::{MIB, Pod, Volume, call_controller, call_node},
};

fn grow(volume: &Volume, pod: &Pod, mib: i64) {
    let (volume_id, capacity_range) =
        (volume.id.clone(), Some(csi::CapacityRange { required_bytes: mib * MIB, limit_bytes: 0 }));
    let grow =
        csi::ControllerExpandVolumeRequest { volume_id: volume_id.clone(), capacity_range, ..Default::default() };
    assert!(call_controller(async |it| it.controller_expand_volume(grow).await).unwrap().node_expansion_required);
    let fit =
        csi::NodeExpandVolumeRequest { volume_id, volume_path: pod.path.clone(), capacity_range, ..Default::default() };
    eventually("the filesystem grown", || {
        call_node(pod.node, async |it| it.node_expand_volume(fit.clone()).await).is_ok()
    });
}

fn without_a_leg(volume: &Volume) -> Node {
    Node::all().into_iter().find(|node| !volume.legs().contains_key(node)).unwrap()
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn an_encrypted_volume_grows_and_is_restored_from_a_snapshot_while_its_pod_is_on_a_node_without_a_leg() {
    let class = [("replicas", "2"), ("fsType", "ext4"), ("encrypted", "true")];
    let volume = Volume::create("secret", &class);
    let pod = volume.start(without_a_leg(&volume));
    pod.write("first-marker");
    assert!(volume.try_delete().unwrap_err().message().contains("is mounted"));
    for node in volume.legs().into_keys() {
        assert_eq!(node.run(&format!("grep -c first-marker {} || true", volume.lv())), "0");
    }

    grow(&volume, &pod, 128);
    pod.node.run(&format!("fallocate --length 90M {}/large", pod.path));
    volume.modify(&[("writeIops", "500")]);
    eventually("the limit", || pod.node.run("cat /sys/fs/cgroup/kubepods/io.max").contains("wiops=500"));

    let take = csi::CreateSnapshotRequest {
        name: "snapshot".into(),
        source_volume_id: volume.id.clone(),
        ..Default::default()
    };
    let snapshot_id = call_controller(async |it| it.create_snapshot(take).await).unwrap().snapshot.unwrap().snapshot_id;
    pod.write("second");
    let mut request = Volume::request("restored", &class);
    request.capacity_range = Some(csi::CapacityRange { required_bytes: 128 * MIB, limit_bytes: 0 });
    let source = Type::Snapshot(SnapshotSource { snapshot_id: snapshot_id.clone() });
    request.volume_content_source = Some(csi::VolumeContentSource { r#type: Some(source) });
    let restored = Volume::provision(&request);
    restored.await_equal_legs();
    let reader = restored.start(restored.legs().into_keys().last().unwrap());
    assert_eq!(reader.lines(), "first-marker");

    for (volume, pod) in [(restored, reader), (volume, pod)] {
        volume.stop(&pod);
        volume.await_equal_legs();
        volume.delete();
    }
    let delete = csi::DeleteSnapshotRequest { snapshot_id, ..Default::default() };
    call_controller(async |it| it.delete_snapshot(delete).await).unwrap();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn a_plain_volume_gains_legs_with_one_restart_and_then_gains_loses_and_moves_them_while_its_pod_runs() {
    let (volume, home) = (Volume::create("plain", &[("fsType", "ext4")]), Node::all()[0]);
    let pod = volume.start(home);
    pod.write("plain");
    volume.modify(&[("replicas", "2")]);
    eventually("a second leg", || volume.record()["status"]["legs"][1]["prepared"] == true);
    assert_says("explain plain", false, &["must restart once"]);
    volume.stop(&pod);
    let pod = volume.start(home);
    eventually("two legs", || volume.is_whole());
    let second = volume.legs().into_keys().last().unwrap();
    let percent: f64 = second.run(&format!("lvs --noheadings -o data_percent thin/{}", volume.id)).parse().unwrap();
    assert!(percent < 60.0, "a new thin leg is {percent}% full");
    eventually("its PersistentVolume freed", || volume.record()["spec"]["replication"]["isPinned"].is_null());
    let freed = api::get(VOLUME, "plain").unwrap()["spec"].take();
    assert!(freed["nodeAffinity"].is_null() && freed["persistentVolumeReclaimPolicy"] == "Delete", "{freed}");

    for count in ["3", "2"] {
        volume.modify(&[("replicas", count)]);
        pod.write(count);
        eventually("the number of legs", || volume.is_whole());
    }
    assert_says("drain node-1 --yes", true, &["No pod restarts", "No volume is left"]);
    pod.write("drained");
    assert!(volume.is_whole() && without_a_leg(&volume) == home);
    assert_says("move plain --to node-1 --yes", true, &["with no downtime"]);
    pod.write("back");
    volume.stop(&pod);
    volume.await_equal_legs();
    let by_hand = format!("mkdir -p /mnt; mount -o ro {} /mnt; xargs </mnt/log; umount /mnt", volume.lv());
    eventually("no primary", || volume.primary().is_none() && !home.run("dmsetup ls").contains("-leg"));
    assert_eq!(home.run(&by_hand), "plain 3 2 drained back");
    volume.delete();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn xfs_on_thick_legs_is_read_from_the_local_one_and_only_one_node_has_it() {
    let mut request = Volume::request("thick", &[("replicas", "2"), ("pool", "thick"), ("fsType", "xfs")]);
    request.capacity_range = Some(csi::CapacityRange { required_bytes: 320 * MIB, limit_bytes: 0 });
    let volume = Volume::provision(&request);
    let pod = volume.start(volume.legs().into_keys().last().unwrap());
    let remote_reads = || pod.node.run("awk '{sum += $3} END {print sum}' /sys/block/nvme*/stat");
    pod.node.run(&format!("dd if=/dev/urandom of={}/file bs=1M count=8 conv=fsync status=none", pod.path));
    let before = remote_reads();
    pod.node.run(&format!("dd if={}/file of=/dev/null bs=1M iflag=direct status=none", pod.path));
    assert_eq!(remote_reads(), before);

    let intruder = Pod { node: Node::all()[0], uid: "other".into(), path: "/run/pods/other/volume".into() };
    assert!(volume.mount(&intruder).unwrap_err().message().contains("one node at a time"));
    grow(&volume, &pod, 384);
    volume.stop(&pod);
    volume.await_equal_legs();
    volume.delete();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn only_the_primarys_kernel_reaches_a_leg() {
    let volume = Volume::create("guarded", &[("replicas", "2")]);
    let (primary, leg, bystander) = (Node::all()[0], volume.legs().into_keys().last().unwrap(), without_a_leg(&volume));
    // A pod's network, as most plugins make it: it leaves under its node's address.
    primary.run(
        "ip netns add pod; ip link add outside type veth peer name inside netns pod
         ip address add 192.168.9.1/24 dev outside; ip link set outside up; sysctl -qw net.ipv4.ip_forward=1
         ip -n pod address add 192.168.9.2/24 dev inside; ip -n pod link set inside up; ip -n pod route add default via 192.168.9.1
         nft 'table ip pods { chain out { type nat hook postrouting priority 100; ip saddr 192.168.9.2 masquerade; }; }'",
    );
    let connects = |from: Node, launcher: &str, port: u16| {
        let attempt = format!("{launcher} socat -u /dev/null TCP:{},connect-timeout=2 2>/dev/null", leg.address(port));
        from.run(&format!("{attempt} && echo yes || true")) == "yes"
    };
    let (in_pod, as_user) = ("ip netns exec pod", "setpriv --reuid 1000");
    // It may just have been the primary of another test's volume.
    leg.run("nft flush set ip cistern_replicas primaries");
    let pod = volume.start(primary);
    let reached = [(primary, in_pod), (primary, as_user), (bystander, "")].map(|(from, by)| connects(from, by, 9810));
    assert_eq!(reached, [false; 3]);
    assert!(connects(primary, "", 9810), "the leg no longer admitted even its primary, so that proves nothing");
    assert!(connects(primary, in_pod, 7000) && connects(primary, as_user, 7000) && connects(bystander, "", 7000));

    primary.run("ip netns delete pod; nft delete table ip pods");
    let doctor = "cistern doctor --replica-port 9810 2>&1 | grep replicas || true";
    assert!(leg.run(doctor).contains("can serve legs"));
    let timeout = "/sys/module/dm_multipath/parameters/queue_if_no_path_timeout_secs";
    assert!(leg.run(&format!("echo 9 >{timeout}; {doctor}; echo 0 >{timeout}")).contains("gives up on held writes"));
    volume.stop(&pod);
    volume.delete();
}

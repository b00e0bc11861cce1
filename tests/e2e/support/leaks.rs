//! The leak check, with which scenarios end.

use super::{
    api::{
        self, CLAIM, LOGICAL_SNAPSHOT, LOGICAL_VOLUME, NFS_SNAPSHOT, NFS_VOLUME, POD, PV, SECRET, SERVICE, STATEFUL_SET,
    },
    lab, shares, wait_for_eq,
};

const NONE: [&str; 0] = [];

/// Waits for deletions to finish, and then checks that no volume has left anything in the cluster or on a node.
#[track_caller]
pub fn assert_none() {
    await_no_volume_objects();
    let kubelet_dir = lab::setting("KUBELET_DIR");
    for node in lab::nodes() {
        assert_eq!(node.storage(), NONE, "no LV, image or directory remains on {node:?}");
        let leftovers = node.run(&format!(
            "find /var/lib/cistern/files /var/lib/cistern/state/{{marks,mounts}} /srv/nfs \
               -mindepth 1 ! -name .cistern-pool ! -name .cistern
            ls {kubelet_dir}/plugins/csi.cistern.dev/snapshots 2>/dev/null
            losetup --all; grep kubernetes.io.csi /proc/mounts; true"
        ));
        assert_eq!(leftovers, "", "no label, mark, mount or loop device remains on {node:?}");
    }
    wait_for_eq(120, "servers, Services, syncs and Secrets to go", &NONE, || {
        [STATEFUL_SET, POD, SERVICE, SECRET].map(|kind| api::all(kind).labelled(shares::LABEL).names()).concat()
    });
}

#[track_caller]
pub fn await_no_volume_objects() {
    let kinds = [CLAIM, PV, LOGICAL_VOLUME, NFS_VOLUME, LOGICAL_SNAPSHOT, NFS_SNAPSHOT];
    wait_for_eq(600, "claims, PVs and records to go", &NONE, || kinds.map(|kind| api::all(kind).names()).concat());
}

//! The devices that a replicated volume is measured against, in its own volume group. Each function returns a path.

use crate::lab::{Node, each};

const DRBD_PORT: u16 = 7789;

pub fn plain(node: Node) -> String {
    node.run("lvcreate -qq --yes --size 64M --name plain thick");
    "/dev/mapper/thick-plain".into()
}

/// Protocol C, with DRBD's defaults.
pub fn drbd(primary: Node, secondary: Node) -> String {
    each(&[(primary, secondary), (secondary, primary)], |(node, peer)| {
        let (own, other) = (node.address(DRBD_PORT), peer.address(DRBD_PORT));
        node.run(&format!(
            "lvcreate -qq --yes --size 64M --name drbd thick; disk=/dev/mapper/thick-drbd
             modprobe drbd; mkdir -p /run/lock /var/lib/drbd
             drbdmeta --force 0 v08 $disk internal create-md
             drbdsetup-84 new-resource r0; drbdsetup-84 new-minor r0 0 0
             drbdsetup-84 attach 0 $disk $disk internal
             drbdsetup-84 connect r0 {own} {other} --protocol=C; drbdsetup-84 wait-connect 0"
        ));
    });
    primary.run(
        "drbdsetup-84 new-current-uuid --clear-bitmap 0; drbdsetup-84 primary 0
         grep 'cs:Connected ro:Primary/Secondary ds:UpToDate/UpToDate C' /proc/drbd",
    );
    "/dev/drbd0".into()
}

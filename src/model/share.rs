//! The names, ports, paths and mount options that the controller, the nodes and a share's pods must agree on.
//!
//! A share is mounted in two ways: as a local volume by its server, and over NFS by every other pod.
//! One node can do both, so the two have different volume handles, and different names on that node.

use std::net::IpAddr;

use uuid::Uuid;

use super::{id::VolumeId, mount_options::MountOptions, nfs::Server, record::Record};

/// The annotation, on the data claim and its PersistentVolume, that holds the shared volume's full name.
/// Under `cistern.dev/` it would be read as a setting of the claim.
pub const OWNER: &str = "csi.cistern.dev/shared-volume";
/// The label on every object that serves a share. The value is the share's `ShareKey`.
pub const LABEL: &str = "cistern.dev/share";
/// The label that the webhook puts on the pods that it changes, so that the controller need watch no others.
pub const CONSUMER_LABEL: &str = "cistern.dev/shared-volumes";
/// The annotation on a shared volume that names the claim, in Cistern's namespace, which holds its data.
pub const DATA_CLAIM: &str = "cistern.dev/data-claim";
/// The annotation on a shared volume that lets its deletion end the pods which still mount it.
pub const FORCE_DELETE: &str = "cistern.dev/force-delete";

/// The servers' port. Not 2049, where any pod could have kubelet mount a share for it from the node's address.
pub const NFS_PORT: u16 = 12049;
/// The port that a server opens once its export has answered. A Ganesha whose export failed serves an empty root
/// instead, and a client that reached it would find all its files stale.
pub const READY_PORT: u16 = 12050;

/// Where a server keeps Ganesha's configuration and state. The pod mounts a tmpfs there.
pub const RUN_DIRECTORY: &str = "/run/ganesha";
/// libblkid's default cache directory, which a server must be able to write. libblkid ignores a variable that names
/// another once Ganesha has acted as a client's user.
pub const BLKID_DIRECTORY: &str = "/run/blkid";

/// Where a node mounts snapshots for the servers of its shares, unless `--snapshot-dir` says otherwise.
pub const SNAPSHOT_DIR: &str = "/var/lib/kubelet/plugins/csi.cistern.dev/snapshots";
/// How many of a share's newest snapshots appear in `.snapshot`. Each takes a loop device and a filesystem's memory.
pub const MAX_SHOWN_SNAPSHOTS: usize = 64;

/// The mount options that only the pods' NFS mounts take.
const CLIENT_OPTIONS: &str = "ro context sync vers nfsvers nconnect rsize wsize hard soft softerr timeo retrans ac noac \
                              actimeo acregmin acregmax acdirmin acdirmax cto nocto lookupcache";
/// The mount options that the server's local mount takes as well.
const COMMON_OPTIONS: &str = "nosuid nodev noexec noatime nodiratime relatime nosymfollow";

/// The name of the server of a ReadWriteMany claim, and of all that belongs to it.
pub fn server_name(id: &VolumeId) -> String {
    format!("share-{}", id.random_part())
}

/// The name and address of the server, if the PersistentVolume is one that leads to a managed shared volume.
/// The handle of such a PersistentVolume starts with that name.
pub fn declared_server<'a>(handle: &'a str, server: &Server, options: &MountOptions) -> Option<(&'a str, IpAddr)> {
    let name = handle.split('.').next()?.trim_end_matches("-sync");
    Uuid::parse_str(name.strip_prefix("sv-")?).ok()?;
    options.iter().find(|option| *option == format!("port={NFS_PORT}"))?;
    Some((name, server.to_string().trim_matches(['[', ']']).parse().ok()?))
}

/// Selects the options for the pods' NFS mounts.
/// A class has one list of mount options, for volumes that are shared and for those that are not.
pub fn client_options(all: MountOptions) -> MountOptions {
    all.only(|name| is_in(CLIENT_OPTIONS, name) || is_in(COMMON_OPTIONS, name))
}

/// Adds the options that any NFS mount of a share's server needs.
pub fn for_server(options: MountOptions) -> MountOptions {
    let options = options.with_default(&format!("port={NFS_PORT}"));
    if options.has("nfsvers") { options } else { options.with_default("vers=4.2") }
}

/// Selects the options for the server's local mount.
pub fn backing_options(all: MountOptions) -> MountOptions {
    all.only(|name| !is_in(CLIENT_OPTIONS, name))
}

/// The name of the snapshot's directory in `.snapshot`. The names sort by age.
pub fn snapshot_name(snapshot: &Record) -> String {
    let taken = chrono::DateTime::from_timestamp(snapshot.status.cut_at.unwrap_or_default(), 0).unwrap_or_default();
    format!("{}_{:.6}", taken.format("%Y-%m-%d_%H%M%SZ"), snapshot.id().random_part())
}

fn is_in(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_managed_shared_volume_has_a_server_to_ask() {
        let (name, options) = (format!("sv-{}", Uuid::nil()), for_server(MountOptions::default()));
        let server = Server::parse("fd00::1").unwrap();
        for handle in [format!("{name}.in.team"), format!("{name}-sync")] {
            assert_eq!(declared_server(&handle, &server, &options), Some((&*name, "fd00::1".parse().unwrap())));
            assert_eq!(declared_server(&handle, &server, &MountOptions::default()), None);
        }
        assert_eq!(declared_server("sv-by-hand", &server, &options), None);
    }

    #[test]
    fn a_snapshot_is_named_by_the_time_it_was_taken() {
        let snapshot = Record::example().with(|record| record.status.cut_at = Some(1_800_000_000));
        assert_eq!(snapshot_name(&snapshot), format!("2027-01-15_080000Z_{}", &snapshot.id().random_part()[..6]));
    }

    #[test]
    fn each_option_goes_to_the_mount_that_knows_it() {
        let all = MountOptions::parse(&["discard,noatime,nconnect=4,ro"]).unwrap();
        assert_eq!(client_options(all.clone()).joined(), "noatime,nconnect=4,ro");
        assert_eq!(backing_options(all).joined(), "discard,noatime");
    }
}

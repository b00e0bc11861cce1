//! Whether a disk is this machine's own, or may be a volume that another driver has attached and not yet written to.

use std::time::Duration;

use crate::host::whole_disk::WholeDisk;

/// The kernel's names for SCSI and SATA, NVMe, virtio and Xen disks.
const KINDS: [&str; 4] = ["sd", "nvme", "vd", "xvd"];
/// How a directory starts that lies on the way to a disk in sysfs, and what that shows.
const BUSES: [(&str, &str); 4] =
    [("session", "iSCSI"), ("rport-", "Fibre Channel"), ("tcm_loop", "a SCSI target on this machine"), ("usb", "USB")];
/// The models under which clouds attach their network volumes.
const CLOUD_VOLUMES: [&str; 8] = [
    "Amazon Elastic Block Store",
    "PersistentDisk",
    "nvme_card-pd",
    "MSFT NVMe Accelerator",
    "Alibaba Cloud Elastic Block Storage",
    "BlockVolume",
    "Volume",
    "b_ssd",
];
const HYPERVISORS: [&str; 5] = ["qemu", "vmware", "msft", "virtual", "nutanix"];
/// A hypervisor's disk looks the same whoever attached it. A driver formats or maps its volume well within this time.
const SETTLING: Duration = Duration::from_mins(2);

/// Says why the disk may not be the machine's own.
pub fn doubt(disk: &WholeDisk) -> Option<String> {
    let is_on = |start: &str| disk.bus_path.split('/').any(|part| part.starts_with(start));
    let maker = format!("{} {}", disk.vendor, disk.model).to_lowercase();
    let is_virtual = is_on("virtio") || is_on("vbd-") || HYPERVISORS.iter().any(|name| maker.contains(name));
    if !KINDS.iter().any(|kind| disk.name.starts_with(kind)) {
        Some("it is no SATA, SCSI, NVMe or virtual disk".into())
    } else if let Some((_, bus)) = BUSES.iter().find(|(start, _)| is_on(start)) {
        Some(format!("it is attached through {bus}"))
    } else if ["ib_srp", "ibmvscsi"].contains(&disk.adapter.as_str()) {
        Some("it is attached through SRP".into())
    } else if disk.name.starts_with("nvme")
        && (disk.transports.is_empty() || disk.transports.iter().any(|by| by != "pcie"))
    {
        Some("it is attached through NVMe over fabrics".into())
    } else if CLOUD_VOLUMES.iter().any(|model| disk.model.starts_with(model)) {
        Some("it is a cloud's network volume".into())
    } else if is_virtual && disk.age < SETTLING {
        Some("it is a virtual disk that appeared less than 2 minutes ago; it is taken if it stays blank".into())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubt_of(bus_path: &str, model: &str, transports: &[&str], age: Duration) -> String {
        let disk = WholeDisk {
            name: bus_path.rsplit('/').next().unwrap().into(),
            bus_path: format!("/sys/devices/{bus_path}"),
            model: model.into(),
            transports: transports.iter().map(ToString::to_string).collect(),
            age,
            ..WholeDisk::default()
        };
        doubt(&disk).unwrap_or_else(|| "none".into())
    }

    #[test]
    fn only_a_local_disk_is_free_of_doubt() {
        for (path, model, transports, words) in [
            ("pci0000:00/0000:00:17.0/ata1/host0/target0:0:0/0:0:0:0/block/sda", "ST8000", &[][..], "none"),
            ("pci0000:00/0000:02:00.0/host0/port-0:0/end_device-0:0/target0:0:0/0:0:0:0/block/sdb", "", &[], "none"),
            ("virtual/nvme-subsystem/nvme-subsys0/nvme0n1", "Samsung", &["pcie"], "none"),
            ("pci0000:00/0000:00:1f.0/nvme/nvme1/nvme1n1", "Amazon EC2 NVMe Instance Storage", &["pcie"], "none"),
            ("pci0000:00/0000:00:04.0/virtio1/block/vdb", "", &[], "none"),
            ("platform/host3/session1/target3:0:0/3:0:0:1/block/sdc", "VIRTUAL-DISK", &[], "iSCSI"),
            ("pci0000:00/0000:05:00.0/host7/rport-7:0-1/target7:0:0/7:0:0:1/block/sdd", "", &[], "Fibre Channel"),
            ("pci0000:00/0000:00:14.0/usb2/2-1/2-1:1.0/host4/target4:0:0/4:0:0:0/block/sde", "", &[], "USB"),
            ("virtual/nvme-subsystem/nvme-subsys1/nvme2n1", "Linux", &["tcp"], "fabrics"),
            ("virtual/nvme-subsystem/nvme-subsys1/nvme2n1", "Linux", &[], "fabrics"),
            ("pci0000:00/0000:00:1e.0/nvme/nvme3/nvme3n1", "Amazon Elastic Block Store", &["pcie"], "cloud"),
            ("rbd/0/block/rbd0", "", &[], "no SATA"),
        ] {
            assert!(doubt_of(path, model, transports, SETTLING).contains(words), "{path}");
        }
    }

    #[test]
    fn only_a_virtual_disk_has_to_settle() {
        let new = |path, model| doubt_of(path, model, &[], Duration::ZERO);
        assert!(new("pci0000:00/virtio1/block/vdb", "").contains("2 minutes"));
        assert!(new("pci0000:00/host2/block/sdb", "Virtual disk").contains("2 minutes"));
        assert_eq!(new("pci0000:00/ata1/block/sda", "ST8000"), "none");
    }
}

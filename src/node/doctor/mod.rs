//! Checks that this machine can run Cistern. It runs on its own thread, and so may block.

mod cluster;
mod isolation;

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    host::{
        command::Tool, device::DMSETUP, error::HostError, freeze::FSFREEZE, loop_device::LOSETUP,
        mount_table::MountTable,
    },
    model::{
        config::{Backing, PoolConfig},
        diagnosis::Findings,
    },
    storage::{
        error::StorageError,
        file::FilePool,
        filesystem::{MKFS_BTRFS, MKFS_EXT4, MKFS_XFS},
        lvm::{executor::Lvm, group::VolumeGroup, preflight::examine_group, thin_metadata::THIN_DELTA},
        mount::MOUNT_NFS,
    },
};

const OLDEST_KERNEL: (u32, u32) = (5, 10);
const CAP_SYS_ADMIN: u32 = 21;
/// Kubernetes' own, and those of MicroK8s, k0s and older k3s.
const KUBELET_DIRS: [&str; 4] = [
    "/var/lib/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    /// On a node's host. The image will bring the tools.
    BeforeInstalling,
    InPod,
    Standalone,
}

pub struct Doctor {
    pub setting: Setting,
    pub installation: String,
    pub kubelet_dir: PathBuf,
    pub pools: Option<Vec<PoolConfig>>,
    /// The cluster, if this machine is set up to reach one.
    pub client: Option<kube::Client>,
}

/// What something is needed for, and whether the pools cannot do without it.
type Need = (&'static str, bool);

impl Doctor {
    pub async fn examine(&self) -> Findings {
        let mut findings = Findings::default();
        let is_privileged = check_privileges(&mut findings);
        self.check_kernel(&mut findings);
        self.check_tools(&mut findings);
        if self.setting != Setting::Standalone {
            self.check_kubelet(&mut findings);
        }
        if let Some(client) = &self.client {
            cluster::check_limits(client, &mut findings).await;
        }
        if is_privileged && self.pools.as_ref().is_none_or(|pools| !pools.is_empty()) {
            isolation::check_udev(self.setting, &mut findings);
            isolation::check_lvm(self.setting, &mut findings).await;
        }
        match &self.pools {
            None => findings.notice("pools", "none was checked", "pass --config"),
            Some(_) if !is_privileged => {}
            Some(pools) => {
                for pool in pools {
                    self.check_pool(pool, &mut findings).await;
                }
            }
        }
        findings
    }

    fn has(&self, is_it: fn(&PoolConfig) -> bool) -> bool {
        self.pools.iter().flatten().any(is_it)
    }

    fn needs(&self) -> [Need; 4] {
        [
            ("LVM pools", self.has(|pool| !matches!(pool.backing, Backing::File { .. }))),
            ("thin pools", self.has(|pool| matches!(pool.backing, Backing::Thin { .. }))),
            (
                "file pools",
                self.has(|pool| matches!(pool.backing, Backing::File { .. }))
                    || self.pools.is_none() && self.setting == Setting::Standalone,
            ),
            (
                "RAID pools",
                self.has(|pool| matches!(pool.backing, Backing::Thick { layout, .. } if layout.raid.is_some())),
            ),
        ]
    }

    fn check_kernel(&self, findings: &mut Findings) {
        let release = read("/proc/sys/kernel/osrelease").trim().to_owned();
        let mut numbers = release.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
        if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_KERNEL {
            findings.fault("kernel", format!("{release} is too old"), "install Linux 5.10 or later");
        } else {
            findings.sound("kernel", &release);
        }
        let root = if self.setting == Setting::InPod { "/proc/1/root" } else { "" };
        let lists =
            ["dep", "builtin"].map(|list| read(format!("{root}/lib/modules/{release}/modules.{list}"))).concat();
        let (lists, filesystems) = (lists.replace('-', "_"), read("/proc/filesystems"));
        let exists = |module: &&str| {
            lists.contains(&format!("/{module}.ko"))
                || Path::new("/sys/module").join(module).exists()
                || filesystems.split_whitespace().any(|name| name == *module)
        };
        let [lvm, thin, file, raid] = self.needs();
        let modules = [
            ("ext4", ("ext4 volumes", true)),
            ("xfs", ("xfs volumes", false)),
            ("btrfs", ("btrfs volumes", false)),
            ("nfs", ("NFS volumes and shares", false)),
            ("loop", file),
            ("dm_mod", lvm),
            ("dm_snapshot", lvm),
            ("dm_thin_pool", thin),
            ("dm_raid", raid),
        ];
        let (found, missing): (Vec<_>, Vec<_>) = modules.into_iter().partition(|(module, _)| exists(module));
        findings.sound("kernel features", found.iter().map(|(module, _)| *module).collect::<Vec<_>>().join(", "));
        for (module, need) in missing {
            let fix = format!("install your distribution's extra kernel modules, and try `modprobe {module}`");
            lack(findings, "kernel features", module, need, &fix);
        }
    }

    fn check_tools(&self, findings: &mut Findings) {
        if self.setting == Setting::BeforeInstalling {
            return findings.sound("tools", "the image brings them; for `cistern standalone`, pass --standalone");
        }
        let [lvm, thin, file, _] = self.needs();
        let tools = [
            (MKFS_EXT4, ("ext4 volumes", true)),
            (MKFS_XFS, ("xfs volumes", false)),
            (MKFS_BTRFS, ("btrfs volumes", false)),
            (MOUNT_NFS, ("NFS volumes and shares", false)),
            (FSFREEZE, ("snapshots", true)),
            (LOSETUP, file),
            (Tool { program: "lvm", package: "lvm2" }, lvm),
            (DMSETUP, lvm),
            (THIN_DELTA, thin),
        ];
        let (found, missing): (Vec<_>, Vec<_>) = tools.into_iter().partition(|(tool, _)| tool.locate().is_ok());
        findings.sound("tools", found.iter().map(|(tool, _)| tool.program).collect::<Vec<_>>().join(", "));
        for (Tool { program, package }, need) in missing {
            lack(findings, "tools", program, need, &format!("install the package {package}"));
        }
    }

    fn check_kubelet(&self, findings: &mut Findings) {
        let (subject, given) = ("kubelet's directory", &self.kubelet_dir);
        let root = Path::new(if self.setting == Setting::InPod { "/proc/1/root" } else { "/" });
        let is_kubelets =
            |dir: &Path| root.join(dir.strip_prefix("/").unwrap_or(dir)).join("plugins_registry").is_dir();
        // MicroK8s links the usual path to its own, and kubelet names mount points by its own.
        let real = fs::canonicalize(given).unwrap_or_else(|_| given.clone());
        let mut candidates =
            root_dir_of_kubelet().into_iter().chain([given.clone()]).chain(KUBELET_DIRS.map(PathBuf::from));
        match candidates.find(|dir| is_kubelets(dir)) {
            None => {
                let text = format!("{} has no plugins_registry", given.display());
                return findings.fault(
                    subject,
                    text,
                    "run this on a node whose kubelet has started, or pass its --root-dir as --kubelet-dir",
                );
            }
            Some(found) if found != *given => {
                let text = format!("it is {}, and not {}", found.display(), given.display());
                return findings.fault(
                    subject,
                    text,
                    format!("set the chart's node.kubeletDir to {}", found.display()),
                );
            }
            Some(_) => findings.sound(subject, given.display().to_string()),
        }
        let table = MountTable::read().ok();
        match table.as_ref().and_then(|table| table.above(&real)) {
            Some(mount) if mount.is_shared() => {
                findings.sound("mount propagation", format!("{} is shared", mount.point.display()));
            }
            other => {
                let point = other.map_or(Path::new("/"), |mount| mount.point.as_path()).display();
                let fix = format!("run `mount --make-rshared {point}` on the host, now and at boot");
                findings.fault(
                    "mount propagation",
                    format!("{point} is not shared, so pods would not see their volumes"),
                    fix,
                );
            }
        }
    }

    async fn check_pool(&self, pool: &PoolConfig, findings: &mut Findings) {
        let (in_pod, installation) = (self.setting == Setting::InPod, self.installation.as_str());
        let group =
            |name: &String| VolumeGroup::new(Lvm::detect(in_pod), name.clone(), pool.devices.clone(), installation);
        let outcome = match &pool.backing {
            Backing::File { path, .. } => FilePool::new(pool.clone(), path.clone(), installation, in_pod).examine(),
            Backing::Thick { volume_group, layout } => examine_group(&group(volume_group), None, layout.disks()).await,
            Backing::Thin { volume_group, thin_pool } => examine_group(&group(volume_group), Some(thin_pool), 1).await,
        };
        let subject = format!("pool {}", pool.name);
        match outcome {
            Ok(text) => findings.sound(subject, text),
            Err(StorageError::Host(HostError::MissingTool { .. })) if self.setting == Setting::BeforeInstalling => {
                findings.notice(
                    subject,
                    "this host has no lvm, so Cistern will use its image's",
                    "run doctor in the node's pod, with --host-lvm",
                );
            }
            Err(StorageError::PoolUnusable { problem, .. }) => findings.error(subject, &problem, "correct the config"),
            Err(error) => findings.error(subject, &error.to_string(), "correct the config"),
        }
    }
}

fn check_privileges(findings: &mut Findings) -> bool {
    let status = read("/proc/self/status");
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let is_privileged =
        nix::unistd::geteuid().is_root() && effective.is_some_and(|mask| mask >> CAP_SYS_ADMIN & 1 == 1);
    if is_privileged {
        findings.sound("privileges", "root, with CAP_SYS_ADMIN");
    } else {
        findings.fault(
            "privileges",
            "it is not root with CAP_SYS_ADMIN, so no pool was checked",
            "use sudo, or a privileged pod",
        );
    }
    is_privileged
}

fn lack(findings: &mut Findings, subject: &str, name: &str, (purpose, is_required): Need, fix: &str) {
    let text = format!("{name} is missing, which {purpose} need");
    if is_required { findings.fault(subject, text, fix) } else { findings.notice(subject, text, fix) }
}

/// From the command line of a kubelet that is running.
fn root_dir_of_kubelet() -> Option<PathBuf> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let line = read(process.path().join("cmdline"));
        let mut words = line.split(['\0', '=']);
        words.next().filter(|program| Path::new(program).ends_with("kubelet"))?;
        words.skip_while(|word| *word != "--root-dir").nth(1).map(PathBuf::from)
    })
}

/// Empty if it cannot be read, which every check takes as "not there".
fn read(path: impl AsRef<Path>) -> String {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into()).unwrap_or_default()
}

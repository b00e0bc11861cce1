//! The kinds of storage, and a view of each that does not go through the driver.

use super::sh;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    File,
    Thick,
    Thin,
    Nfs3,
    Nfs4,
}

impl Backend {
    pub fn is_nfs(self) -> bool {
        matches!(self, Self::Nfs3 | Self::Nfs4)
    }

    pub fn mount_flags(self) -> &'static [&'static str] {
        match self {
            Self::Nfs3 => &["vers=3"],
            Self::Nfs4 => &["vers=4.2"],
            _ => &[],
        }
    }

    /// Makes storage of this kind that holds `mib` and belongs to one test, and returns its pool's fields.
    pub(super) fn set_up(self, name: &str, home: &str, mib: i64) -> Option<String> {
        let group =
            |mib| format!("truncate -s {mib}M {home}/disk; vgcreate -qq {name} $(losetup --find --show {home}/disk)");
        match self {
            Self::File => Some(format!("type: file, path: {home}/pool, capacity: {mib}Mi")),
            Self::Thick => {
                sh(&group(mib + 1));
                Some(format!("type: lvm, volumeGroup: {name}"))
            }
            Self::Thin => {
                sh(&format!(
                    "{}; lvcreate -qq --type thin-pool -L {mib}M --poolmetadatasize 4M --poolmetadataspare n -n pool {name}",
                    group(mib + 5)
                ));
                Some(format!("type: lvm-thin, volumeGroup: {name}, thinPool: pool"))
            }
            Self::Nfs3 | Self::Nfs4 => {
                std::fs::create_dir(format!("/srv/nfs/{name}")).unwrap();
                None
            }
        }
    }

    /// Everything that is stored there, labels included.
    pub(super) fn contents(self, name: &str, home: &str) -> Vec<String> {
        let listing = sh(&match self {
            Self::File => format!("ls -A -I .cistern-pool {home}/pool"),
            // Deleted volumes are wiped in the background, so this gives them a minute to go.
Self::Thick | Self::Thin => format!(
"while all=$(lvs --noheadings -o lv_name,lv_tags -S 'lv_name!=pool' {name}); [[ $all == *wipe=true* ]] && ((SECONDS < 60)); do sleep 0.3; done
                awk '{{print $1}}' <<<\"$all\""
),
            Self::Nfs3 | Self::Nfs4 => {
                format!("cd /srv/nfs/{name}; find . -mindepth 1 ! -name .cistern -printf '%P\\n' | sort")
            }
        });
        listing.lines().map(|line| line.trim().into()).collect()
    }
}

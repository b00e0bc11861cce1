//! The rules that keep the host's udev from probing volumes.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::unistd::{AccessFlags, access};

use super::error::{IoContext, Result};

const RULES: &str = include_str!("udev.rules");
/// The rules must follow device-mapper's first rules, which reset their flags, and precede its probe. Those are
/// numbered 10 and 13 upstream, and 55 and 60 on Debian.
pub const FILES: [&str; 2] = ["12-cistern.rules", "59-cistern.rules"];
/// Rules in this directory also cover the LVs that the host activates at boot, before the agent runs.
pub const LASTING_DIRECTORY: &str = "/etc/udev/rules.d";
const VOLATILE_DIRECTORY: &str = "/run/udev/rules.d";
/// udev looks for new rules when an event comes, and at most every three seconds.
const RELOAD_DELAY: Duration = Duration::from_millis(3100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    Lasting,
    UntilReboot,
    Missing,
}

pub struct Udev {
    root: &'static str,
}

impl Udev {
    /// The host's udev; `None` if the host does not run one.
    pub fn of_host(in_pod: bool) -> Option<Self> {
        let udev = Self { root: if in_pod { "/proc/1/root" } else { "" } };
        udev.path("/run/udev/control").exists().then_some(udev)
    }

    pub fn rules(&self) -> Rules {
        self.best(|directory| {
            FILES.iter().all(|name| fs::read(directory.join(name)).is_ok_and(|text| text == RULES.as_bytes()))
        })
    }

    /// What `install` would achieve.
    pub fn installable(&self) -> Rules {
        self.best(|directory| {
            let existing = directory.ancestors().find(|path| path.exists());
            existing.is_some_and(|path| access(path, AccessFlags::W_OK).is_ok())
        })
    }

    /// Installs the rules, and returns once they apply to every new device.
    pub fn install(&self) -> Result<()> {
        let before = self.rules();
        if before == Rules::Lasting {
            return Ok(());
        }
        if write_rules(&self.path(LASTING_DIRECTORY)).is_err() && before == Rules::Missing {
            write_rules(&self.path(VOLATILE_DIRECTORY)).doing("install udev rules on the host")?;
        }
        if before == Rules::Missing {
            tracing::info!("installed the udev rules {}", FILES.join(" and "));
            std::thread::sleep(RELOAD_DELAY);
        }
        Ok(())
    }

    fn best(&self, will_do: impl Fn(&Path) -> bool) -> Rules {
        [(LASTING_DIRECTORY, Rules::Lasting), (VOLATILE_DIRECTORY, Rules::UntilReboot)]
            .into_iter()
            .find(|(directory, _)| will_do(&self.path(directory)))
            .map_or(Rules::Missing, |(_, rules)| rules)
    }

    fn path(&self, path: &str) -> PathBuf {
        format!("{}{path}", self.root).into()
    }
}

fn write_rules(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for name in FILES {
        // udev ignores files that do not end in `.rules`, so it never reads a half-written one.
        let draft = directory.join(format!("{name}.{}", uuid::Uuid::new_v4().simple()));
        fs::write(&draft, RULES)?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644))?;
        fs::rename(draft, directory.join(name))?;
    }
    Ok(())
}

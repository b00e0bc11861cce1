//! An encrypted volume's storage, as stock tools see it.

use std::fs;

use super::{Backend, Driver, Volume, sh};

pub const FIRST_PASSPHRASE: &str = "-first $(passphrase) ä";

impl Driver {
    /// A driver whose class has `encrypted`, and that is not running yet.
    pub fn encrypting(backend: Backend, mib: i64) -> Self {
        let mut driver = Self::prepare(backend, mib);
        driver.encrypts = true;
        driver
    }

    /// The device or the file that has the bytes of a volume or snapshot.
    pub fn raw(&self, id: &str) -> String {
        if self.backend == Backend::File {
            self.path(&format!("pool/{id}.img"))
        } else {
            format!("/dev/{}/{id}", self.name)
        }
    }

    /// A file that has the passphrase.
    pub fn key_file(&self, passphrase: &str) -> String {
        fs::write(self.path("key"), passphrase).unwrap();
        self.path("key")
    }

    pub fn opens(&self, id: &str, passphrase: &str) -> bool {
        let test =
            format!("cryptsetup open --test-passphrase --key-file {} {}", self.key_file(passphrase), self.raw(id));
        let status = sh(&format!("{test} && echo 0 || echo $?"));
        assert!(["0", "2"].contains(&status.as_str()), "cryptsetup exited with {status}");
        status == "0"
    }

    /// What `cistern passphrases` says that each needs, by name.
    pub fn needs(&self, volume: &Volume) -> String {
        sh(&format!("mkdir -p {}", self.path("secret")));
        for (key, value) in &volume.secret {
            fs::write(self.path(&format!("secret/{key}")), value).unwrap();
        }
        let listed = self.list(&format!("passphrases -o json --secret-dir {}", self.path("secret")));
        let items = listed.parse::<serde_json::Value>().unwrap()["items"].take();
        let need = |item: &serde_json::Value| format!("{}={}", item["name"], item["needs"]).replace('"', "");
        items.as_array().unwrap().iter().map(need).collect::<Vec<_>>().join(" ")
    }
}

impl Volume {
    /// The kernel's table of its dm-crypt mapping, with the data key. Empty if there is none.
    pub fn mapping(&self) -> String {
        sh(&format!("dmsetup table --showkeys cistern-{} 2>/dev/null || true", self.id))
    }

    pub fn data_key(&self) -> String {
        self.mapping().split(' ').nth(4).expect("it is unlocked").into()
    }
}

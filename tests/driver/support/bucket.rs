//! A backup target in the lab's S3 server, as stock tools see it, and the calls that make backups.

use std::{fs, time::Duration};

use serde_json::Value;
use tonic::Status;

use super::{Backend, Driver, Volume, csi, eventually, link::Link, map, sh};

pub const TARGET: &str = "offsite";
pub const PASSWORD: &str = "open $(sesame) ä";
const CURL: &str = "curl -sf --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user me:hunter2 -H x-amz-content-sha256:UNSIGNED-PAYLOAD";

/// One test's prefix in the bucket. Drivers reach it through `link`, and everything else directly.
pub struct Bucket {
    pub link: Link,
    prefix: String,
}

fn server() -> String {
    std::env::var("CISTERN_S3").expect("these tests need the lab's S3 server: run `make reliability`")
}

impl Bucket {
    pub fn new() -> Self {
        Self { link: Link::to(server()), prefix: uuid::Uuid::new_v4().simple().to_string() }
    }

    /// Adds the target to the driver's config, with `more` fields.
    pub fn give_to(&self, driver: &Driver, more: &str) {
        let secret = driver.path("backup-secret");
        fs::create_dir_all(&secret).unwrap();
        for (key, value) in [("accessKey", "me"), ("secretKey", "hunter2"), ("password", PASSWORD)] {
            fs::write(format!("{secret}/{key}"), value).unwrap();
        }
        let target = format!(
            "name: {TARGET}, repository: '{}', secretDir: {secret}, {more}",
            self.repository(&self.link.address)
        );
        let config = fs::read_to_string(driver.path("config")).unwrap();
        fs::write(driver.path("config"), format!("{}\nbackupTargets: [{{{target}}}]", config.lines().next().unwrap()))
            .unwrap();
    }

    pub async fn driver(&self, backend: Backend) -> Driver {
        self.start(Driver::for_snapshots(backend), "").await
    }

    pub async fn start(&self, mut driver: Driver, more: &str) -> Driver {
        self.give_to(&driver, more);
        driver.run().await;
        driver
    }

    pub fn repository(&self, address: &str) -> String {
        format!("s3:http://{address}/backups/{}", self.prefix)
    }

    /// Shell lines that point stock restic at the repository of `backup`.
    pub fn restic_settings(&self, backup: &csi::Snapshot) -> String {
        let (place, name) = (self.repository(&server()), backup.snapshot_id.split('/').nth(1).unwrap());
        format!(
            "export AWS_ACCESS_KEY_ID=me AWS_SECRET_ACCESS_KEY=hunter2 RESTIC_PASSWORD='{PASSWORD}' RESTIC_REPOSITORY={place}/{name}
             restic() {{ command restic --no-cache \"$@\" 2>&1; }}"
        )
    }

    #[track_caller]
    pub fn with_restic(&self, backup: &csi::Snapshot, script: &str) -> String {
        sh(&format!("{}\n{script}", self.restic_settings(backup)))
    }

    /// Waits until the repository has no lock, and has stock restic read all of it.
    pub async fn check(&self, backup: &csi::Snapshot) {
        let mut report = String::new();
        eventually("restic find the repository unlocked", async || {
            report = self.with_restic(backup, "restic check --read-data || true");
            !report.contains("already locked")
        })
        .await;
        assert!(report.ends_with("no errors were found"), "{report}");
    }

    /// The keys beneath the prefix, and their sizes.
    pub fn objects(&self) -> Vec<(String, usize)> {
        let listing = sh(&format!("{CURL} 'http://{}/backups?list-type=2&prefix={}'", server(), self.prefix));
        let field = |entry: &str, name: &str| {
            entry.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned()
        };
        let objects = listing
            .split("<Contents>")
            .skip(1)
            .map(|entry| (field(entry, "Key"), field(entry, "Size").parse().unwrap()));
        objects.filter(|(key, _)| !key.ends_with('/')).collect()
    }

    pub fn size(&self) -> usize {
        self.objects().iter().map(|(_, size)| size).sum()
    }

    pub async fn await_pruned(&self) {
        eventually("the prune", async || self.objects().iter().all(|(key, _)| !key.contains("/prune1/"))).await;
    }

    pub fn largest_pack(&self) -> String {
        self.objects().into_iter().max_by_key(|(_, size)| *size).unwrap().0
    }

    pub fn flip_a_bit(&self, key: &str) {
        let (file, url) = (tempfile::NamedTempFile::new().unwrap(), format!("http://{}/backups/{key}", server()));
        assert!(key.starts_with(&self.prefix));
        sh(&format!("{CURL} -o {} {url}", file.path().display()));
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&file, bytes).unwrap();
        sh(&format!("{CURL} -T {} {url}", file.path().display()));
    }

    /// Writes a small object beneath the prefix, and returns its key.
    pub fn plant(&self, path: &str) -> String {
        let key = format!("{}/{path}", self.prefix);
        sh(&format!("{CURL} -X PUT --data-binary planted http://{}/backups/{key}", server()));
        key
    }

    pub fn delete(&self, key: &str) {
        assert!(key.starts_with(&self.prefix));
        sh(&format!("{CURL} -X DELETE http://{}/backups/{key}", server()));
    }
}

impl Volume {
    /// Returns once it is cut, which is before it is ready.
    pub async fn begin_backup(&self, driver: &Driver, name: &str) -> Result<csi::Snapshot, Status> {
        let request = csi::CreateSnapshotRequest {
            name: name.into(),
            source_volume_id: self.id.clone(),
            parameters: map(&[("backupTarget", TARGET)]),
            ..Default::default()
        };
        Ok(driver.controller().create_snapshot(request).await?.into_inner().snapshot.unwrap())
    }

    /// Fails at the first call that does.
    pub async fn try_back_up(&self, driver: &Driver, name: &str) -> Result<csi::Snapshot, Status> {
        loop {
            let backup = self.begin_backup(driver, name).await?;
            if backup.ready_to_use {
                return Ok(backup);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Calls again after a failure, as the sidecar does.
    pub async fn back_up(&self, driver: &Driver, name: &str) -> csi::Snapshot {
        let is_ready = async || {
            self.begin_backup(driver, name)
                .await
                .inspect_err(|status| println!("{status}"))
                .is_ok_and(|it| it.ready_to_use)
        };
        eventually("a ready backup", is_ready).await;
        self.begin_backup(driver, name).await.unwrap()
    }
}

impl Driver {
    /// A driver that can snapshot a published block volume, which in a file pool takes reflinks.
    pub fn for_snapshots(backend: Backend) -> Self {
        let driver = Self::prepare(backend, 384);
        if backend == Backend::File {
            driver.own_filesystem("pool", "xfs");
        }
        driver
    }

    pub fn backups(&self) -> Vec<Value> {
        serde_json::from_value(self.list("backups -o json").parse::<Value>().unwrap()["items"].take()).unwrap()
    }

    pub fn local_snapshots(&self) -> Vec<String> {
        self.stored().into_iter().filter(|name| name.contains("snap1-") && !name.contains(".json")).collect()
    }

    pub async fn await_local_snapshots(&self, count: usize) {
        eventually("the uploaded snapshots go", async || self.local_snapshots().len() == count).await;
    }

    /// The bytes of its snapshot that the latest backup has read.
    pub fn last_read(&self) -> usize {
        let log = self.log();
        let line = log.lines().rfind(|line| line.contains("backed up")).expect("a backup is logged");
        line.split_whitespace().find_map(|field| field.strip_prefix("read=")).unwrap().parse().unwrap()
    }
}

/// The commands in the manual that turn a backup into `volume.img`.
pub fn manuals_commands() -> &'static str {
    let blocks = include_str!("../../../docs/backups.md").split("```sh\n").skip(1);
    blocks.filter_map(|block| block.split("```").next()).find(|block| block.contains("truncate")).unwrap()
}

//! A running `cistern`, with a home directory and storage of its own.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    process::{Child, Command, ExitStatus},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::{
    Backend, MIB, Volume,
    csi::{self, controller_client::ControllerClient, node_client::NodeClient},
    eventually, filesystem, map, sh,
};

pub struct Driver {
    pub backend: Backend,
    /// Also the name of its node, and of its volume group or share.
    pub name: String,
    pub home: String,
    /// The program, after whatever launches it.
    pub program: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Whether its class has `encrypted`.
    pub encrypts: bool,
    process: Option<Child>,
    channel: Option<Channel>,
    _directory: TempDir,
}

/// The guest has its programs elsewhere, and says where.
pub fn binary(variable: &str) -> String {
    std::env::var(variable).unwrap_or(env!("CARGO_BIN_EXE_cistern").into())
}

impl Driver {
    pub async fn start(backend: Backend) -> Self {
        Self::with_capacity(backend, 1024).await
    }

    pub async fn with_capacity(backend: Backend, mib: i64) -> Self {
        let mut driver = Self::prepare(backend, mib);
        driver.run().await;
        driver
    }

    /// A `standalone` that is not running yet.
    pub fn prepare(backend: Backend, mib: i64) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "these tests mount, so they need root: run `make check`");
        let name = format!("t{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let directory = tempfile::Builder::new().prefix("cistern-").tempdir().unwrap();
        let home = directory.path().display().to_string();
        let pool = backend.set_up(&name, &home, mib).map(|fields| format!("{{name: main, {fields}}}"));
        fs::write(format!("{home}/config"), format!("pools: [{}]", pool.unwrap_or_default())).unwrap();
        fs::create_dir(format!("{home}/bin")).unwrap();
        let args = ["standalone", "--config", &format!("{home}/config"), "--node-id", &name].map(String::from).into();
        let env = vec![("PATH".into(), format!("{home}/bin:{}", std::env::var("PATH").unwrap()))];
        Self {
            backend,
            name,
            home,
            program: vec![binary("CISTERN_BIN")],
            args,
            env,
            encrypts: false,
            process: None,
            channel: None,
            _directory: directory,
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        command.args(&self.args).args(["--endpoint", &self.endpoint(), "--state-dir", &self.path("state")]);
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn spawn(&mut self) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.process = Some(self.command().stderr(log).spawn().unwrap());
    }

    pub async fn run(&mut self) {
        self.spawn();
        let endpoint = Endpoint::try_from(self.endpoint()).unwrap();
        eventually("the driver's socket", async || {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None, "the driver exited");
            self.channel = endpoint.connect().await.ok();
            self.channel.is_some()
        })
        .await;
    }

    /// For a process that something else starts, and starts again.
    pub fn connect_lazily(&mut self) {
        self.channel = Some(Endpoint::try_from(self.endpoint()).unwrap().connect_lazy());
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        let mut process = self.process.take().unwrap();
        eventually("the driver exit", async || process.try_wait().unwrap().is_some()).await;
        process.wait().unwrap()
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.exit_status().await;
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.exit_status().await.success());
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.run().await;
    }

    /// Puts a script in front of a program. `$REAL` is the program itself and `$HOME` the driver's directory.
    pub fn wrap(&self, program: &str, script: &str) {
        let (path, real) = (self.path(&format!("bin/{program}")), sh(&format!("type -P {program}")));
        // Written by another process, so that no thread of this one can pass the open file to a child.
        fs::write(self.path("script"), format!("#!/bin/bash\nREAL={real} HOME={}\n{script}\n", self.home)).unwrap();
        sh(&format!("cp {} {path}", self.path("script")));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Runs a script before each `lvcreate` that goes to lvm's shell, and another once it has been sent.
    pub fn around_lvcreate(&self, before: &str, after: &str) {
        let relay =
            format!(r#"if [[ $line == *lvcreate* ]]; then {before}; echo "$line"; {after}; else echo "$line"; fi"#);
        self.wrap("lvm", &format!(r#"(($#)) && exec $REAL "$@"; while read -r line; do {relay}; done | $REAL"#));
    }

    /// Makes `program` wait, once it has created the file `started`, until the file `go` exists.
    pub fn hold(&self, program: &str) {
        self.wrap(
            program,
            r#"touch $HOME/started; until [[ -e $HOME/go || ! -d $HOME ]]; do sleep 0.05; done; exec $REAL "$@""#,
        );
    }

    /// A driver that has no volume group yet, and disks of these sizes that are full of old data.
    pub fn on_disks(fields: &str, sizes: &[u32]) -> (Self, Vec<String>) {
        let mut driver = Self::prepare(Backend::File, 0);
        driver.backend = Backend::Thick;
        let disks: Vec<String> = sizes.iter().enumerate().map(|(index, mib)| driver.new_disk(index, *mib)).collect();
        driver.list_disks(fields, &disks);
        (driver, disks)
    }

    pub fn new_disk(&self, index: usize, mib: u32) -> String {
        let file = self.path(&format!("disk{index}"));
        sh(&format!("head -c {mib}M <(yes) >{file}; losetup --find --show {file}"))
    }

    pub fn list_disks(&self, fields: &str, disks: &[String]) {
        let pool = format!("{{name: main, volumeGroup: {}, devices: {disks:?}, {fields}}}", self.name);
        fs::write(self.path("config"), format!("pools: [{pool}]")).unwrap();
    }

    /// Gives its volume group this much more room, on a new disk.
    pub fn add_disk(&self, mib: i64) {
        let disk = self.path("more");
        sh(&format!("truncate -s {}M {disk}; vgextend -qq {} $(losetup --find --show {disk})", mib + 1, self.name));
    }

    pub async fn await_file(&self, name: &str) {
        eventually(name, async || super::exists(self.path(name))).await;
    }

    /// Mounts a filesystem of 400 MiB on the directory `name`.
    pub fn own_filesystem(&self, name: &str, fs_type: &str) {
        sh(&format!(
            "cd {}; truncate -s 400M disk; mkfs.{fs_type} -q disk; mkdir {name}; mount -o loop disk {name}",
            self.home
        ));
    }

    /// Adds fields to its one pool.
    pub fn configure(&self, more: &str) {
        let config = fs::read_to_string(self.path("config")).unwrap();
        fs::write(self.path("config"), config.replace('}', &format!(", {more}}}"))).unwrap();
    }

    /// What a listing command prints about this standalone driver.
    pub fn list(&self, args: &str) -> String {
        let mut command = Command::new(binary("CISTERN_BIN"));
        let output = command.args(args.split(' ')).args(["--endpoint", &self.endpoint()]).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{args}: {text}");
        text
    }

    /// What `doctor` says about its config, whether or not it finds a fault.
    pub fn doctor(&self) -> String {
        let args = ["doctor", "--standalone", "--config", &self.path("config")];
        String::from_utf8_lossy(&Command::new(binary("CISTERN_BIN")).args(args).output().unwrap().stdout).into()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.home)
    }

    /// Whether it has a note of a frozen filesystem or a suspended device.
    pub fn is_holding(&self) -> bool {
        fs::read_dir(self.path("state/holds")).unwrap().next().is_some()
    }

    fn endpoint(&self) -> String {
        format!("unix://{}", self.path("csi.sock"))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone().unwrap()
    }

    pub fn controller(&self) -> ControllerClient<Channel> {
        ControllerClient::new(self.channel())
    }

    pub fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel())
    }

    pub fn parameters(&self) -> BTreeMap<String, String> {
        match (self.backend.is_nfs(), self.encrypts) {
            (true, _) => map(&[("server", "127.0.0.1"), ("share", &self.share())]),
            (false, true) => map(&[("encrypted", "true")]),
            (false, false) => BTreeMap::new(),
        }
    }

    pub fn share(&self) -> String {
        format!("/srv/nfs/{}", self.name)
    }

    /// The back end's default filesystem, with these options.
    pub fn capability(&self, flags: &[&str]) -> csi::VolumeCapability {
        filesystem("", &[self.backend.mount_flags(), flags].concat())
    }

    pub fn request(&self, name: &str, mib: i64, capability: csi::VolumeCapability) -> csi::CreateVolumeRequest {
        csi::CreateVolumeRequest {
            name: name.into(),
            capacity_range: Some(csi::CapacityRange { required_bytes: mib * MIB, limit_bytes: 0 }),
            volume_capabilities: vec![capability],
            parameters: self.parameters(),
            ..Default::default()
        }
    }

    pub async fn try_create(&self, request: csi::CreateVolumeRequest) -> Result<Volume, Status> {
        let capability = request.volume_capabilities.first().cloned().unwrap_or_default();
        let made = self.controller().create_volume(request).await?.into_inner().volume.unwrap();
        Ok(Volume::new(self, made, capability))
    }

    pub async fn create(&self, name: &str, mib: i64, capability: csi::VolumeCapability) -> Volume {
        self.try_create(self.request(name, mib, capability)).await.unwrap()
    }

    /// A small volume with the default filesystem.
    pub async fn volume(&self, name: &str) -> Volume {
        self.create(name, 32, self.capability(&[])).await
    }

    pub async fn available(&self) -> i64 {
        let request = csi::GetCapacityRequest { parameters: self.parameters(), ..Default::default() };
        self.controller().get_capacity(request).await.unwrap().into_inner().available_capacity
    }

    pub fn stored(&self) -> Vec<String> {
        self.backend.contents(&self.name, &self.home)
    }

    /// Its storage, records, marks, notes, mounts and loop devices. A sweep mounts an export for a moment whenever it
    /// likes, so a scratch mount counts only if it stays.
    pub fn belongings(&self) -> Vec<String> {
        let home = &self.home;
        let others = sh(&format!(
            "look() {{
                 find {home}/state -ignore_readdir_race -mindepth 2 ! -path '*/exports/*' -print -path '*/scratch/*' -prune | sort
                 grep -hs {home} /proc/self/mounts /sys/block/loop*/loop/backing_file | grep -vE '/(disk.?|more)$' | sort || true
             }}
             while all=$(look); [[ $all == */state/scratch/* ]] && ((SECONDS < 60)); do sleep 0.2; done
             echo \"$all\""
        ));
        self.stored().into_iter().chain(others.lines().map(String::from)).collect()
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.belongings(), [""; 0]);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- log of {} {}\n{}", self.args[0], self.name, self.log());
        }
        // On the host nothing may stay mounted or attached. In a guest, each disk that stays slows every later lvm.
        let script = r#"
            # detach PATTERN: the loop devices on such files, and their views. Each is held open and checked again,
            # since its name may have just passed to another's file.
            detach() {
                local file device
                for file in $(grep -lsE "$1" /sys/block/loop*/loop/backing_file); do
                    device=/dev/$(cut -d/ -f4 <<<"$file")
                    { grep -qsE "$1" "$file" && detach "^$device$" && losetup -d "$device"; } <"$device" || true
                done
            }
            detach "^$0/pool/"
            grep -o " $0/[^ ]*" /proc/self/mounts | tac | while read -r point; do umount --lazy "$(printf "$point")"; done
            detach "^$0/(disk.?|more)$"
            mapped=$(grep -hs "^$1-" /sys/block/dm-*/dm/name) && dmsetup remove --noudevsync --deferred $mapped"#;
        let _ = Command::new("bash").args(["-c", script, &self.home, &self.name]).status();
    }
}

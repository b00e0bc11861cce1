//! A process that a test starts, kills and starts again, and the Kubernetes programs that run that way.

use std::{
    fs::File,
    process::{Child, Command},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::support::{Driver, cluster::account, sh};

pub struct Service {
    command: Command,
    process: Child,
    log: String,
}

impl Service {
    pub fn start(mut command: Command, log: String) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let process = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { command, process, log }
    }

    /// Binds and protects claims, collects garbage and runs StatefulSets.
    pub fn controller_manager(home: &Driver) -> Self {
        let controllers = "--controllers=persistentvolume-binder-controller,persistentvolumeclaim-protection-controller,\
                           persistentvolume-protection-controller,garbage-collector-controller,statefulset-controller";
        Self::control_plane("kube-controller-manager", &[controllers, "--pvclaimbinder-sync-period=1s"], home)
    }

    /// Adds the chart's rules to the roles `view`, `edit` and `admin`.
    pub fn role_aggregator(home: &Driver) -> Self {
        Self::control_plane("kube-controller-manager", &["--controllers=clusterrole-aggregation-controller"], home)
    }

    pub fn scheduler(home: &Driver) -> Self {
        Self::control_plane("kube-scheduler", &[], home)
    }

    fn control_plane(program: &str, args: &[&str], home: &Driver) -> Self {
        let mut command = Command::new(program);
        command.args(args).args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=200",
        ]);
        command.args(["--kubeconfig", &std::env::var("KUBECONFIG").unwrap()]);
        Self::start(command, home.path(program))
    }

    /// Without the claim's name in its calls, Cistern's leak guard is off.
    pub fn provisioner(controller: &Driver, guarded: bool) -> Self {
        let mut command = Self::provisioner_command(controller, guarded);
        command.args([
            "--leader-election",
            "--leader-election-namespace=cistern-system",
            "--leader-election-lease-duration=3s",
            "--leader-election-renew-deadline=2s",
            "--leader-election-retry-period=400ms",
        ]);
        Self::start(command, controller.path("provisioner"))
    }

    /// It has no lease to lose.
    pub fn lone_provisioner(controller: &Driver) -> Self {
        Self::start(Self::provisioner_command(controller, true), controller.path("provisioner"))
    }

    fn provisioner_command(controller: &Driver, guarded: bool) -> Command {
        // Its name in the lease is its host's.
        let mut command = Command::new("unshare");
        command.args([
            "--uts",
            "sh",
            "-c",
            r#"echo "$0" >/proc/sys/kernel/hostname && exec csi-provisioner "$@""#,
            &controller.name,
        ]);
        command.args(["--kubeconfig", &account("controller"), "--csi-address", &controller.path("csi.sock")]);
        command.arg(format!("--extra-create-metadata={guarded}")).args([
            "--strict-topology",
            "--retry-interval-start=100ms",
            "--retry-interval-max=2s",
            "--kube-api-qps=200",
            "--kube-api-burst=200",
        ]);
        command
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().try_into().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    /// Starts it again if it has ended, as kubelet would.
    pub fn revive(&mut self) {
        if self.has_ended() {
            self.process = self.command.spawn().unwrap();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- end of {}\n{}", self.log, sh(&format!("tail -n 15 {} | cut -c-400", self.log)));
        }
    }
}

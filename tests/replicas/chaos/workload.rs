//! A StatefulSet of one pod that writes to a volume, with the scheduler and the kubelets that run it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpStream},
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use super::ledger::{BLOCKS, Ledger, REGION};
use crate::{
    api,
    lab::{Node, eventually},
    volume::{Pod, Volume},
};

const CLIENTS: u64 = 4;

/// What Kubernetes knows of each node.
pub type Cluster = Mutex<BTreeMap<Node, Kubelet>>;

#[derive(Clone, Copy, Default)]
pub struct Kubelet {
    pub boots: u32,
    /// It is off, paused, or cut off from the API server.
    pub is_away: bool,
    /// It runs, and is given no new pod.
    pub is_cordoned: bool,
}

pub struct Workload {
    pub volume: Volume,
    cluster: Arc<Cluster>,
    ledger: Mutex<Ledger>,
    started: Instant,
    seed: u64,
    /// The number of the latest pod that has started, and that pod while it runs and no earlier one is left.
    latest: AtomicU64,
    settled: Mutex<Option<Pod>>,
    /// Each write holds this for reading, and a check for writing.
    turn: RwLock<()>,
    hurry_until: Mutex<Instant>,
    /// The latest pod that has seen a write fail, or has been killed.
    last_harmed: AtomicU64,
    has_two_writers: AtomicBool,
    is_over: AtomicBool,
}

/// A pod on its node.
struct Run {
    number: u64,
    pod: Pod,
    /// The boot of its node in which its volume has been mounted.
    mounted_in: Option<u32>,
    connections: Vec<TcpStream>,
    has_ended: Arc<AtomicBool>,
}

impl Run {
    fn hang_up(&mut self) {
        for connection in self.connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

fn ask(mut connection: &TcpStream, request: &str) -> io::Result<String> {
    connection.write_all(format!("{request}\n").as_bytes())?;
    BufReader::new(connection).lines().next().ok_or(io::ErrorKind::UnexpectedEof)?
}

impl Workload {
    pub fn start(volume: Volume, cluster: Arc<Cluster>, seed: u64) -> Arc<Self> {
        let workload = Arc::new(Self {
            volume,
            cluster,
            ledger: Mutex::new(Ledger::new()),
            started: Instant::now(),
            seed,
            latest: AtomicU64::new(0),
            settled: Mutex::new(None),
            turn: RwLock::new(()),
            hurry_until: Mutex::new(Instant::now()),
            last_harmed: AtomicU64::new(0),
            has_two_writers: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        });
        let kept = workload.clone();
        thread::spawn(move || kept.keep_running());
        workload
    }

    pub fn role_of(&self, node: Node) -> String {
        let role = match (self.volume.primary() == Some(node), self.volume.legs().contains_key(&node)) {
            (true, true) => "the primary",
            (true, false) => "the primary without a leg",
            (false, true) => "a leg",
            (false, false) => "no part",
        };
        format!("{role} of {}", self.volume.name)
    }

    pub fn pods(&self) -> u64 {
        self.latest.load(SeqCst)
    }

    /// Writes without a pause for a moment, so that a fault finds writes in flight.
    pub fn hurry(&self) {
        *self.hurry_until.lock().unwrap() = Instant::now() + Duration::from_secs(2);
        thread::sleep(Duration::from_millis(500));
    }

    /// Waits for more writes to be acknowledged than can have been on their way.
    pub fn await_progress(&self) {
        let wanted = self.ledger.lock().unwrap().acknowledged + 4 * CLIENTS;
        eventually(&format!("writes to {}", self.volume.name), || self.ledger.lock().unwrap().acknowledged > wanted);
    }

    pub fn check(&self) {
        let name = &self.volume.name;
        assert!(!self.has_two_writers.load(SeqCst), "two pods have written to {name} at once");
        eventually(&format!("{name} whole, and one pod"), || {
            self.settled.lock().unwrap().is_some() && self.volume.is_whole()
        });
        self.await_progress();
        let (_turn, pod) = (self.turn.write().unwrap(), self.settled.lock().unwrap().clone().unwrap());
        let stamps = ask(&self.connect(&pod).unwrap(), "read").unwrap();
        let wrong = self.ledger.lock().unwrap().check(stamps.split(' ').map(|it| it.parse().expect(&stamps)).collect());
        assert!(wrong.is_empty(), "{} writes to {name} are lost, from block {} on", wrong.len(), wrong[0]);
        assert!(!self.has_two_writers.load(SeqCst), "two pods have written to {name} at once");
        assert!(self.last_harmed.load(SeqCst) < self.pods(), "a pod that still has {name} saw a write fail");
        self.volume.await_equal_legs();
    }

    /// Deletes the volume. Returns the number of acknowledged writes, and of pods.
    pub fn finish(&self) -> (u64, u64) {
        self.is_over.store(true, SeqCst);
        eventually("the last pod gone", || api::get("Pod", &self.volume.name).is_none());
        self.volume.delete();
        (self.ledger.lock().unwrap().acknowledged, self.pods())
    }

    fn keep_running(self: Arc<Self>) {
        let (mut random, mut count) = (fastrand::Rng::with_seed(self.seed), 0);
        let (mut present, mut earlier): (Option<Run>, Vec<Run>) = (None, Vec::new());
        while !self.is_over.load(SeqCst) || present.is_some() {
            let kubelets = self.cluster.lock().unwrap().clone();
            let object = api::get("Pod", &self.volume.name);
            let is_ending =
                self.is_over.load(SeqCst) || object.iter().any(|it| it["metadata"]["deletionTimestamp"].is_string());
            match &mut present {
                Some(_) if object.is_none() => earlier.extend(present.take()),
                Some(run) if kubelets[&run.pod.node].is_away => {}
                Some(run) if is_ending => {
                    if self.end(run) {
                        api::delete("Pod", &self.volume.name);
                        present = None;
                    }
                }
                Some(run) => self.keep(run, kubelets[&run.pod.node].boots, &mut earlier),
                None => {
                    let is_free = |node: &Node| earlier.iter().all(|run| run.pod.node != *node);
                    let fit = kubelets.iter().filter(|(node, it)| !it.is_away && !it.is_cordoned && is_free(node));
                    if let Some(node) = random.choice(fit.map(|(node, _)| *node).collect::<Vec<_>>()) {
                        count += 1;
                        let (pod, has_ended) = (self.volume.schedule(node), Arc::default());
                        present =
                            Some(Run { number: count, pod, mounted_in: None, connections: Vec::new(), has_ended });
                    }
                }
            }
            earlier.retain_mut(|run| kubelets[&run.pod.node].is_away || !self.end(run));
            let is_running = |run: &&Run| {
                let is_mounted = run.mounted_in == Some(self.cluster.lock().unwrap()[&run.pod.node].boots);
                is_mounted
                    && !run.connections.is_empty()
                    && !run.has_ended.load(SeqCst)
                    && !is_ending
                    && earlier.is_empty()
            };
            *self.settled.lock().unwrap() = present.as_ref().filter(is_running).map(|run| run.pod.clone());
            thread::sleep(Duration::from_millis(300));
        }
    }

    /// Mounts the pod's volume, and starts its process whenever that is not running.
    fn keep(self: &Arc<Self>, run: &mut Run, boots: u32, earlier: &mut [Run]) {
        if run.mounted_in != Some(boots) {
            run.hang_up();
            if let Err(status) = self.volume.mount(&run.pod) {
                return println!("  {} on {}: {}", self.volume.name, run.pod.node, status.message());
            }
            run.mounted_in = Some(boots);
            self.latest.store(run.number, SeqCst);
            // An earlier pod's own clients may all be waiting, so a new one tries whether it can still write.
            for run in earlier {
                self.add_client(run);
            }
        } else if run.has_ended.load(SeqCst) && !run.connections.is_empty() {
            self.last_harmed.fetch_max(run.number, SeqCst);
        } else if !run.connections.is_empty() {
            return;
        }
        run.hang_up();
        run.has_ended = Arc::default();
        let (Pod { node, uid, path }, address) = (&run.pod, run.pod.node.address(self.port()));
        let start = format!(
            "echo $$ >/sys/fs/cgroup/kubepods/pod{uid}/cgroup.procs; [[ -e /run/writer ]] || install /lab/bin/writer /run/
             setsid /run/writer {path} {address} &>/dev/null &
             until ss -Hltn src {address} | grep -q .; do kill -0 $!; sleep 0.1; done"
        );
        if node.try_run(&start, Duration::from_secs(20)).is_ok() {
            (0..CLIENTS).for_each(|_| self.add_client(run));
        }
    }

    fn end(&self, run: &mut Run) -> bool {
        let has_ended = self.volume.unmount(&run.pod).is_ok();
        if has_ended {
            run.hang_up();
        }
        has_ended
    }

    fn port(&self) -> u16 {
        7100 + u16::try_from(self.seed % 2).unwrap()
    }

    fn connect(&self, pod: &Pod) -> io::Result<TcpStream> {
        TcpStream::connect_timeout(&pod.node.address(self.port()), Duration::from_secs(3))
    }

    fn add_client(self: &Arc<Self>, run: &mut Run) {
        let Ok(connection) = self.connect(&run.pod) else { return };
        run.connections.push(connection.try_clone().unwrap());
        let (this, number, has_ended) = (self.clone(), run.number, run.has_ended.clone());
        thread::spawn(move || {
            while this.write(&connection, number).is_ok() {
                let is_hurried = Instant::now() < *this.hurry_until.lock().unwrap();
                thread::sleep(Duration::from_millis(if is_hurried { 0 } else { 200 }));
            }
            has_ended.store(true, SeqCst);
        });
    }

    /// The writes move from region to region, so that md sets and clears its bits all the time.
    fn write(&self, connection: &TcpStream, pod: u64) -> io::Result<()> {
        let _turn = self.turn.read().unwrap();
        let region = usize::try_from(self.started.elapsed().as_secs() / 4).unwrap() * 7 % (BLOCKS / REGION);
        let Some((block, stamp)) = self.ledger.lock().unwrap().issue(region * REGION + fastrand::usize(..REGION))
        else {
            return Ok(());
        };
        let (is_late, is_flushed) = (self.pods() > pod, stamp % 4 != 0);
        if ask(connection, &format!("{} {block} {stamp}", if is_flushed { "write" } else { "scribble" }))? != "ok" {
            self.last_harmed.fetch_max(pod, SeqCst);
            return Ok(());
        }
        self.has_two_writers.fetch_or(is_late, SeqCst);
        if is_flushed {
            self.ledger.lock().unwrap().acknowledge(block, stamp);
        }
        Ok(())
    }
}

//! The faults. Each one hits a node, waits for the writes to go on wherever they can, and is then undone.

use std::{sync::Arc, thread::sleep, time::Duration};

use super::workload::{Cluster, Kubelet, Workload};
use crate::lab::{Node, each, eventually, setting};

type Fault = fn(&mut Scene, Node);

pub const FAULTS: [(&str, Fault); 13] = [
    ("power cut", Scene::power_cut),
    ("quick reboot", Scene::quick_reboot),
    ("blackout of all", Scene::blackout),
    ("isolation", Scene::isolation),
    ("partition from the other nodes", |scene, node| scene.partition(node, true)),
    ("one-way partition", |scene, node| scene.partition(node, false)),
    ("loss of the API server", Scene::api_loss),
    ("outage of the API server for all", Scene::api_outage),
    ("killed agent", Scene::killed_agent),
    ("pause", Scene::pause),
    ("failing disk", Scene::failing_disk),
    ("full pool", Scene::full_pool),
    ("second fault in a resync", Scene::second_fault),
];

pub struct Scene {
    nodes: Vec<Node>,
    pub cluster: Arc<Cluster>,
    pub workloads: Vec<Arc<Workload>>,
    pub random: fastrand::Rng,
}

impl Scene {
    pub fn new(nodes: Vec<Node>, seed: u64) -> Self {
        let cluster = Arc::new(Cluster::new(nodes.iter().map(|node| (*node, Kubelet::default())).collect()));
        Self { nodes, cluster, workloads: Vec::new(), random: fastrand::Rng::with_seed(seed) }
    }

    /// A primary, more often than not.
    pub fn victim(&mut self) -> Node {
        let primaries = self.workloads.iter().filter_map(|workload| workload.volume.primary());
        self.random.choice(primaries.chain(self.nodes.clone()).collect::<Vec<_>>()).unwrap()
    }

    fn edit(&self, node: Node, change: impl FnOnce(&mut Kubelet)) {
        change(self.cluster.lock().unwrap().get_mut(&node).unwrap());
    }

    fn set_lost(&self, node: Node, is_lost: bool) {
        self.edit(node, |kubelet| kubelet.is_away = is_lost);
        node.set_ready(!is_lost);
    }

    fn others(&self, node: Node) -> Vec<String> {
        self.nodes.iter().filter(|other| **other != node).map(|other| other.ip()).collect()
    }

    /// Waits until no volume needs `node` as its primary, and all are written to.
    fn await_failover(&self, node: Node) {
        each(&self.workloads, |workload| {
            eventually("another primary", || workload.volume.primary().is_some_and(|primary| primary != node));
            workload.await_progress();
        });
    }

    fn await_progress(&self) {
        each(&self.workloads, |workload| workload.await_progress());
    }

    fn power_off(&self, node: Node) {
        self.edit(node, |kubelet| kubelet.is_away = true);
        node.power_off();
        self.edit(node, |kubelet| kubelet.boots += 1);
    }

    fn power_on(&self, node: Node) {
        node.power_on();
        self.set_lost(node, false);
    }

    fn power_cut(&mut self, node: Node) {
        self.power_off(node);
        self.set_lost(node, true);
        self.await_failover(node);
        self.power_on(node);
    }

    /// It is back before Kubernetes has noticed.
    fn quick_reboot(&mut self, node: Node) {
        self.power_off(node);
        self.power_on(node);
    }

    fn blackout(&mut self, _: Node) {
        each(&self.nodes, |node| self.power_off(*node));
        each(&self.nodes, |node| self.set_lost(*node, true));
        each(&self.nodes, |node| self.power_on(*node));
    }

    /// Its pod writes on for a while, before the node is marked as not ready.
    fn isolation(&mut self, node: Node) {
        let all = [self.others(node), vec![setting("API_IP")]].concat();
        node.drop_packets(&all, &all);
        sleep(Duration::from_secs(self.random.u64(12..18)));
        self.set_lost(node, true);
        self.await_failover(node);
        node.reconnect();
        self.set_lost(node, false);
    }

    fn partition(&mut self, node: Node, is_both_ways: bool) {
        let (others, is_deaf) = (self.others(node), self.random.bool());
        let side = |is_cut: bool| if is_cut || is_both_ways { &others[..] } else { &[] };
        self.edit(node, |kubelet| kubelet.is_cordoned = true);
        node.drop_packets(side(is_deaf), side(!is_deaf));
        self.await_progress();
        node.reconnect();
        self.edit(node, |kubelet| kubelet.is_cordoned = false);
    }

    /// It still reaches its legs, so only the fence stops its pod.
    fn api_loss(&mut self, node: Node) {
        node.drop_packets(&[setting("API_IP")], &[setting("API_IP")]);
        self.set_lost(node, true);
        self.await_failover(node);
        node.reconnect();
        self.set_lost(node, false);
    }

    fn assert_harmless(&self, fault: impl FnOnce()) {
        let standing =
            || each(&self.workloads, |it| (it.pods(), it.volume.record()["spec"]["replication"]["epoch"].take()));
        let before = standing();
        fault();
        self.await_progress();
        assert_eq!(standing(), before, "a pod or a leg has changed");
    }

    fn api_outage(&mut self, _: Node) {
        self.assert_harmless(|| {
            each(&self.nodes, |node| node.drop_packets(&[setting("API_IP")], &[setting("API_IP")]));
            sleep(Duration::from_secs(5));
            self.await_progress();
            each(&self.nodes, |node| node.reconnect());
        });
    }

    fn killed_agent(&mut self, node: Node) {
        self.assert_harmless(|| {
            node.kill_agent();
            self.await_progress();
            node.start_agent();
        });
    }

    fn pause(&mut self, node: Node) {
        node.set_paused(true);
        self.set_lost(node, true);
        self.await_failover(node);
        node.set_paused(false);
        sleep(Duration::from_secs(self.random.u64(..3)));
        self.set_lost(node, false);
    }

    fn with_leg_on(&self, node: Node) -> Vec<Arc<Workload>> {
        self.workloads.iter().filter(|workload| workload.volume.legs().contains_key(&node)).cloned().collect()
    }

    fn await_cut(workloads: &[Arc<Workload>], node: Node) {
        each(workloads, |workload| {
            eventually("the leg cut", || !workload.volume.is_current_on(node));
            workload.await_progress();
        });
    }

    fn failing_disk(&mut self, node: Node) {
        let hit = self.with_leg_on(node);
        let swap = |table: &str| {
            each(&hit, |workload| {
                let (lv, saved) = (workload.volume.lv(), format!("/run/table-{}", workload.volume.name));
                node.run(&format!(
                    "lv=$(basename {lv}) saved={saved}; table=$({table})
                     dmsetup load $lv <<<$table; dmsetup resume --noudevsync --nolockfs $lv"
                ));
            })
        };
        swap("dmsetup table $lv >$saved; echo 0 $(blockdev --getsz /dev/mapper/$lv) error");
        Self::await_cut(&hit, node);
        swap("cat $saved");
    }

    /// With a snapshot, each write needs a new chunk.
    fn full_pool(&mut self, node: Node) {
        let thin = self.workloads[0].clone();
        let node = Some(node).filter(|node| thin.volume.is_current_on(*node));
        let node = node.or(thin.volume.legs().into_keys().next()).unwrap();
        node.run(&format!(
            "lvcreate -qq --snapshot --name held thin/{}; lvcreate -qq --virtualsize 1G --thinpool pool --name hog thin
             ! dd if=/dev/zero of=/dev/mapper/thin-hog bs=4M oflag=direct status=none",
            thin.volume.id
        ));
        Self::await_cut(&[thin], node);
        node.run("lvremove -qq --yes thin/hog thin/held");
    }

    /// The second fault may hit the only current leg, and then the volume has to wait for it.
    fn second_fault(&mut self, first: Node) {
        let others = self.others(first);
        self.edit(first, |kubelet| kubelet.is_cordoned = true);
        first.drop_packets(&others, &others);
        self.await_progress();
        sleep(Duration::from_secs(6));
        first.reconnect();
        self.edit(first, |kubelet| kubelet.is_cordoned = false);
        let has_resync = |workload: &Arc<Workload>| workload.volume.record()["status"]["array"]["activity"] == "Resync";
        eventually("a resync", || self.workloads.iter().any(has_resync));
        sleep(Duration::from_millis(self.random.u64(..1500)));
        let second = self.victim();
        if self.random.bool() {
            println!("  then a power cut on {second}");
            self.power_off(second);
            self.set_lost(second, true);
            self.power_on(second);
        } else {
            println!("  then a killed agent on {second}");
            second.kill_agent();
            second.start_agent();
        }
    }
}

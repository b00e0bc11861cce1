//! A replicated volume beside a plain LV and DRBD 8.4, between the same two guests. `benches/run replicas` starts them.

#[path = "../../tests/driver/support/api.rs"]
#[expect(dead_code, reason = "it is shared with the tests")]
mod api;
mod baselines;
#[path = "../../tests/replicas/lab.rs"]
#[expect(dead_code, reason = "it is shared with the tests")]
mod lab;
#[path = "../../tests/replicas/volume.rs"]
#[expect(dead_code, reason = "it is shared with the tests")]
mod volume;

#[allow(clippy::all, clippy::pedantic, dead_code)]
mod csi {
    tonic::include_proto!("csi.v1");
}

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;

use self::{
    lab::{Node, each, eventually},
    volume::{Pod, Volume},
};

const ROUNDS: usize = 15;
const PROFILE_ROUNDS: usize = 5;
const FAILOVERS: usize = 3;
const IDLE: Duration = Duration::from_mins(1);
const SMALL_READS: &str = "--rw=randread --bs=4k --iodepth=16";
/// As a database commits.
const FLUSHED_WRITES: &str = "--rw=randwrite --bs=4k --iodepth=1 --fdatasync=1";

fn main() {
    let nodes = Node::all();
    let (first, second) = (nodes[0], nodes[1]);
    let without_volume = idle_ticks(&nodes);
    let volume = Volume::create("timed", &[("replicas", "2"), ("pool", "thick")]);
    let mut pod = volume.start(first);
    volume.await_equal_legs();
    let with_volume = idle_ticks(&nodes);
    println!(
        "agents' CPU in an idle minute, in ticks of 10 ms: {with_volume:?} with the volume, {without_volume:?} without"
    );

    let (plain, drbd) = (baselines::plain(first), baselines::drbd(first, second));
    for device in [&pod.path, &plain, &drbd] {
        first.run(&format!("dd if=/dev/urandom of={device} bs=1M count=60 iflag=fullblock oflag=direct status=none"));
    }
    for (name, job, baseline) in [
        ("random reads of 4 KiB, over a plain LV", SMALL_READS, &plain),
        ("reads of 1 MiB, over a plain LV", "--rw=read --bs=1M --iodepth=4", &plain),
        ("flushed writes of 4 KiB, over DRBD", FLUSHED_WRITES, &drbd),
        ("random writes of 4 KiB, over DRBD", "--rw=randwrite --bs=4k --iodepth=16 --fdatasync=32", &drbd),
        ("writes of 1 MiB, over DRBD", "--rw=write --bs=1M --iodepth=4 --fdatasync=32", &drbd),
    ] {
        compare(name, first, job, [&pod.path, baseline]);
    }
    profile(&volume, first, &plain);

    for round in 0..FAILOVERS {
        pod = time_failover(&volume, &pod, nodes[(round + 1) % 2]);
    }
}

/// Operations a second.
fn fio(node: Node, job: &str, device: &str) -> f64 {
    let common = "--name=job --size=60M --direct=1 --ioengine=libaio --time_based --runtime=1 --output-format=json";
    let report: Value = serde_json::from_str(&node.run(&format!("fio {common} {job} --filename={device}"))).unwrap();
    ["read", "write"].iter().map(|kind| report["jobs"][0][kind]["iops"].as_f64().unwrap()).sum()
}

fn quartiles(samples: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<f64> = samples.collect();
    sorted.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| sorted[sorted.len() * quarter / 4])
}

/// The two devices take turns, and swap their order each round.
fn compare(name: &str, node: Node, job: &str, devices: [&str; 2]) {
    let round = |number: usize| {
        let mut rates = [0.0; 2];
        for index in [number % 2, (number + 1) % 2] {
            rates[index] = fio(node, job, devices[index]);
        }
        rates
    };
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(round).collect();
    let [low, ratio, high] = quartiles(rounds.iter().map(|[ours, theirs]| ours / theirs));
    let [ours, theirs] = [0, 1].map(|index| quartiles(rounds.iter().map(|rates| rates[index]))[1]);
    println!("{name}: {ratio:.2}x ({low:.2}-{high:.2}), {ours:.0} against {theirs:.0} a second");
}

/// What a small read costs from each layer down, between the pod and its local leg.
fn profile(volume: &Volume, node: Node, plain: &str) {
    let legs = volume.record()["spec"]["replication"]["legs"].take();
    let own = legs.as_array().unwrap().iter().find(|leg| leg["node"] == node.to_string()).unwrap();
    let of_gate =
        ["data", "outer", "converter", "inner"].map(|part| format!("{}-{part}", own["link"].as_str().unwrap()));
    let parts = ["top", "array"].into_iter().chain(of_gate.iter().map(String::as_str)).chain(["leg"]);
    let device_of = |part: &str| {
        let numbers =
            format!("dmsetup info -c --noheadings --separator ' ' -o major,minor cistern-{}-{part}", volume.id);
        node.run(&format!("mknod /dev/{part} b $({numbers})"));
        format!("/dev/{part}")
    };
    let devices: Vec<String> = parts.map(device_of).chain([plain.into()]).collect();
    let job = format!("--readonly {SMALL_READS}");
    let round = |_| devices.iter().map(|device| fio(node, &job, device)).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..PROFILE_ROUNDS).map(round).collect();
    for (index, device) in devices.iter().enumerate() {
        let [_, rate, _] = quartiles(rounds.iter().map(|rates| rates[index]));
        println!("  {:.0} microseconds for a read of {device}", 1e6 / rate);
    }
}

fn idle_ticks(nodes: &[Node]) -> Vec<u64> {
    each(nodes, |node| {
        let ticks = || node.run("awk '{print $14 + $15}' /proc/$(</run/agent.pid)/stat").parse::<u64>().unwrap();
        sleep(Duration::from_secs(10));
        let before = ticks();
        sleep(IDLE);
        ticks() - before
    })
}

/// From the moment at which the node is marked as not ready, to a flushed write on `next`.
fn time_failover(volume: &Volume, pod: &Pod, next: Node) -> Pod {
    pod.node.power_off();
    let start = Instant::now();
    pod.node.set_ready(false);
    eventually("the pod deleted", || api::get("Pod", &volume.name).is_none());
    let successor = volume.start(next);
    next.run(&format!("dd if=/dev/urandom of={} bs=4k count=1 oflag=direct,dsync status=none", successor.path));
    println!("writable on {next} after {:.1} s", start.elapsed().as_secs_f64());
    pod.node.power_on();
    pod.node.set_ready(true);
    volume.await_equal_legs();
    successor
}

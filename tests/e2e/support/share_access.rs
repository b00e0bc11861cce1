//! Checks who must not reach a share. The lab enforces no NetworkPolicy, so the refusals are Cistern's own.

use super::{
    NODE_1, NODE_2,
    api::{POD, text},
    cistern,
    command::Outcome,
    lab::{as_host, setting},
    shares::{self, MOUNT_OPTIONS},
    wait_for_ok, wait_for_output,
};

const NFS4_OK: &str = "00000000";
const NFS4ERR_ACCESS: &str = "0000000d";

/// Needs both nodes, and a single share whose server runs on the first.
pub fn assert_only_nodes_reach_the_share() {
    pods_cannot_mount();
    users_of_a_node_cannot_call();
    outsiders_cannot_mount();
}

fn pods_cannot_mount() {
    let server = as_host(text(&shares::only(POD)["status"]["podIP"]));
    let sandbox = NODE_1.run("pgrep --newest --exact --full 'busybox sleep 1000000'");
    let refusal = NODE_1
        .run(&format!("! nsenter --net=/proc/{sandbox}/ns/net mount.nfs '{server}:/' /mnt -o {MOUNT_OPTIONS},retry=0"));
    assert!(refusal.contains("denied") || refusal.contains("not permitted"), "a pod's address is refused: {refusal}");
}

fn users_of_a_node_cannot_call() {
    wait_for_output(60, "the export to answer a node's privileged port", NFS4_OK, || ask_for_root(",lowport"));
    wait_for_output(60, "the export to refuse a node's other ports", NFS4ERR_ACCESS, || ask_for_root(""));
}

/// Sends an RPC call as root from the first node, with PUTROOTFH as its one operation. Returns the status in hex.
fn ask_for_root(socat_options: &str) -> Outcome {
    let words: [u32; 20] = [0x8000_0000 + 76, 1, 0, 2, 100_003, 4, 1, 1, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 24];
    let call = hex::encode_upper(words.map(u32::to_be_bytes).as_flattened());
    let server = as_host(&shares::address());
    NODE_1.try_run(&format!(
        "printf {call} | basenc --decode --base16 | socat -t 2 - 'TCP:{server}:12049,shut-none{socat_options}' |
           od -An -j 28 -N 4 -t x1 | tr -d ' '"
    ))
}

/// The outsider has an address of its own on the nodes' network, and routes to Services through the first node.
fn outsiders_cannot_mount() {
    let address = format!("{}99/{}", setting("LAB_PREFIX"), setting("LAB_BITS"));
    let flags = if address.contains(':') { "nodad" } else { "" };
    let (services, gateway) = (setting("SERVICE_NETWORK"), NODE_1.ip());
    NODE_2.run(&format!(
        "set -e
        ip netns add outsider
        ip link add outsider link eth0 netns outsider type macvlan
        ip -n outsider address add {address} dev outsider {flags}
        ip -n outsider link set outsider up
        ip -n outsider route add {services} via {gateway}"
    ));
    let mount = format!(
        "nsenter --net=/run/netns/outsider timeout --foreground -s KILL 6 mount.nfs '{}:/' /mnt -o {MOUNT_OPTIONS}",
        as_host(&shares::address())
    );
    let attempt = NODE_2.run(&format!("{mount} 2>/dev/null || echo no mount"));
    assert_eq!(attempt, "no mount", "a machine that is not a node cannot mount through one");

    // The control: only the agent's rules stop that mount. The agent restores them within a minute.
    let agent = cistern::agent_on(NODE_1);
    wait_for_ok(120, "the same mount to succeed without the agent's rules", || {
        agent.try_run("nft flush table inet cistern")?;
        NODE_2.try_run(&mount)
    });
    NODE_2.run("umount /mnt && ip netns delete outsider");
}

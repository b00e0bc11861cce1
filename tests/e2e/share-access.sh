# shellcheck shell=bash
# Who must not reach a share. The lab enforces no NetworkPolicy, so none of this has its help.

share_access() {
  start_kube_proxy
  add_second_node
  { claim many thin "" 300Mi ReadWriteMany && pod one many; } | apply
  await_pod one
  only_nodes_reach_the_share
  kubectl delete pod/one pvc/many --timeout 10m >/dev/null
  expect_no_share_left
}

only_nodes_reach_the_share() {
  pods_cannot_mount
  users_of_a_node_cannot_call
  outsiders_cannot_mount
}

pods_cannot_mount() {
  local server sandbox
  server=$(kubectl -n cistern-system get pods -l cistern.dev/share -o jsonpath='{.items[*].status.podIP}')
  sandbox=$(guest pgrep --newest --exact --full 'busybox sleep 1000000')
  expect "the export refuses a pod's address" "refused" guest bash -c "nsenter --net=/proc/$sandbox/ns/net \
    mount.nfs '$(as_host "$server"):/' /mnt -o vers=4.2,port=12049,retry=0 2>&1 | grep -qE 'denied|not permitted' && echo refused"
}

# ask_for_root [SOCAT OPTION]: prints the status of an NFS call from the node, in hexadecimal.
ask_for_root() {
  # An RPC call as root, with PUTROOTFH as its one operation.
  local words=($((1 << 31 | 76)) 1 0 2 100003 4 1 1 20 0 0 0 0 0 0 0 0 0 1 24)
  guest bash -c "printf %08X ${words[*]} | basenc --decode --base16 |
    socat -t 2 - 'TCP:$(as_host "$(share_address)"):12049,shut-none${1:+,$1}' | od -An -j 28 -N 4 -t x1 | tr -d ' '"
}

users_of_a_node_cannot_call() {
  wait_for 60 "the export to answer a node's privileged port" prints 00000000 ask_for_root lowport
  wait_for 60 "the export to refuse a node's other ports" prints 0000000d ask_for_root
  echo "ok: the export answers only a node's privileged ports"
}

# The outsider has an address of its own on the nodes' network, and sends its packets for Services through the first node.
outsiders_cannot_mount() {
  local agent mount
  on_node 2 guest bash -ec "ip netns add outsider
    ip link add outsider link eth0 netns outsider type macvlan
    ip -n outsider address add ${LAB_PREFIX}99/$LAB_BITS dev outsider $( ((IP_FAMILY == 4)) || echo nodad)
    ip -n outsider link set outsider up
    ip -n outsider route add $SERVICE_NETWORK via $(node_ip 1)"
  mount="nsenter --net=/run/netns/outsider timeout --foreground -s KILL 6 mount.nfs '$(as_host "$(share_address)"):/' /mnt -o vers=4.2,port=12049"
  expect "a machine that is not a node cannot mount through one" "no mount" on_node 2 guest bash -c "$mount 2>/dev/null || echo no mount"

  # The agent puts its rules back within a minute.
  agent=$(kubectl -n cistern-system get pods -l app.kubernetes.io/component=node --field-selector spec.nodeName=node-1 -o name)
  wait_for 120 "the same mount to succeed without the agent's rules" mounts_without_rules "$agent" "$mount"
  on_node 2 guest bash -ec "umount /mnt; ip netns delete outsider"
}

mounts_without_rules() {
  NAMESPACE=cistern-system in_pod "$1" "nft flush table inet cistern" && on_node 2 guest bash -c "$2"
}

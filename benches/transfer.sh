# shellcheck shell=bash
# Transfers between two guests, against dd through TLS on the same link. No kubelet runs, so little else is on it.

TRANSFER_MIB=${TRANSFER_MIB:-512}
TRANSFER_ROUNDS=3
CHANGED_CHUNKS=512

start_agent() {
  start_guest udev
  guest_install "${CISTERN_BIN:-$CARGO_TARGET_DIR/release/cistern}" cistern
  guest bash -c "echo 'pools: [{name: thin, type: lvm-thin, volumeGroup: thin, thinPool: pool, default: true}]' >/etc/pools
    KUBECONFIG=/lab/node.kubeconfig setsid cistern node --endpoint unix:///run/csi.sock --state-dir /var/lib/cistern \
      --node-id $NODE --config /etc/pools --peer-ip $GUEST_IP &>/lab/$NODE.log &"
  wait_for 120 "the agent on $NODE" kubectl get nodepools "$NODE"
}

# As kubelet would.
register_node() {
  echo "---
{apiVersion: v1, kind: Node, metadata: {name: $NODE, labels: {csi.cistern.dev/node: $NODE}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: $NODE},
 spec: {drivers: [{name: csi.cistern.dev, nodeID: $NODE, topologyKeys: [csi.cistern.dev/node]}]}}" | apply
}

start_two_agents() {
  local number socket=/run/cistern-bench.sock
  start_bare_api_server
  daemon binder kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --controllers persistentvolume-binder
  cp "$LAB"/api.{crt,key} "$LAB/share/"
  for number in 1 2; do
    on_node "$number" register_node
    on_node "$number" start_agent
  done
  daemon controller "${CISTERN_BIN:-$CARGO_TARGET_DIR/release/cistern}" controller --endpoint "unix://$socket" \
    --state-dir "$LAB/controller" --namespace cistern-system
  daemon provisioner csi-provisioner --kubeconfig "$KUBECONFIG" --csi-address "$socket" --extra-create-metadata \
    --strict-topology --timeout 60s
  apply <<<"---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: thin}, provisioner: csi.cistern.dev,
 volumeBindingMode: WaitForFirstConsumer}"
}

# raw_claim NAME [MORE SPEC FIELDS]: on $NODE. It returns once that is bound.
raw_claim() {
  claim "$1" thin "volumeMode: Block, ${2:-}" "${TRANSFER_MIB}Mi" |
    sed "s|}, spec: {|, annotations: {volume.kubernetes.io/selected-node: $NODE}&|" | apply
  kubectl wait --for 'jsonpath={.status.phase}=Bound' "pvc/$1" --timeout 10m >/dev/null
}

device_of() { echo "/dev/thin/$(kubectl get pv "$(kubectl get pvc "$1" -o jsonpath='{.spec.volumeName}')" -o jsonpath='{.spec.csi.volumeHandle}')"; }
hash_of() { guest bash -c "dd if=$1 bs=1M iflag=direct status=none | cksum"; }
bytes_to_node_2() { in_lab cat /sys/class/net/node-2/statistics/tx_bytes; }

# seconds_of COMMAND...
seconds_of() {
  local start=$EPOCHREALTIME
  "$@" >&2
  jq -n "$EPOCHREALTIME - $start"
}

# dd_through_tls DEVICE CIPHER
dd_through_tls() {
  on_node 2 guest bash -c "socat -b 262144 -u OPENSSL-LISTEN:7001,reuseaddr,cert=/lab/api.crt,key=/lab/api.key,verify=0 - |
    dd of=/dev/thin/baseline bs=1M iflag=fullblock oflag=direct conv=fsync status=none" &
  guest bash -c "dd if=$1 bs=1M iflag=direct status=none | socat -b 262144 -u - OPENSSL:10.77.0.3:7001,verify=0,max-version=TLS1.2,cipher=$2,retry=50,interval=0.1"
  wait "$!"
}

time_transfers() {
  local round source expected ours theirs ratios=()
  # The one that Cistern chooses, and the faster on this processor.
  local cipher=ECDHE-ECDSA-CHACHA20-POLY1305
  ! guest grep -qw aes /proc/cpuinfo || cipher=ECDHE-ECDSA-AES256-GCM-SHA384
  raw_claim data
  source=$(device_of data)
  guest dd if=/dev/urandom "of=$source" bs=1M "count=$TRANSFER_MIB" iflag=fullblock oflag=direct status=none
  expected=$(hash_of "$source")
  for ((round = 1; round <= TRANSFER_ROUNDS; round++)); do
    on_node 2 guest lvcreate -qq -V "${TRANSFER_MIB}M" --thinpool pool -n baseline thin >&2
    theirs=$(seconds_of dd_through_tls "$source" "$cipher")
    ours=$(seconds_of on_node 2 raw_claim "clone-$round" "dataSource: {kind: PersistentVolumeClaim, name: data}")
    expect "dd's copy is whole" "$expected" on_node 2 hash_of /dev/thin/baseline >&2
    expect "the clone is whole" "$expected" on_node 2 hash_of "$(device_of "clone-$round")" >&2
    on_node 2 guest lvremove -qq --yes thin/baseline
    ratios+=("$(jq -n "$theirs / $ours")")
    printf 'transfer of %s MiB, round %s: %.1f s from claim to Bound, %.1f s for dd\n' "$TRANSFER_MIB" "$round" "$ours" "$theirs"
  done
  # shellcheck disable=SC2046,SC2183 # one argument for each
  printf "full transfer, speed over dd's: %.2fx lowest, %.2fx median, %.2fx highest\n" $(printf '%s\n' "${ratios[@]}" | jq -s 'sort | first, .[length / 2 | floor], last')
  weigh_an_increment "$source"
}

weigh_an_increment() {
  local before first
  sed "s/storageClassName: .*/storageClassName: thin\n  volumeMode: Block/; s/10Gi/${TRANSFER_MIB}Mi/; s|\*/5 \* \* \*|0 0 29 2|" \
    "$REPO/deploy/examples/mirror.yaml" | apply
  kubectl wait --for 'jsonpath={.status.state}=established' mirror/standby --timeout 10m >/dev/null
  first=$(kubectl get mirror standby -o jsonpath='{.status.syncedAt}')
  # A small write changes a whole chunk of 64 KiB. No two are neighbours, so each is a piece of its own.
  guest bash -c "for ((chunk = 0; chunk < $CHANGED_CHUNKS; chunk++)); do
    dd if=/dev/urandom of=$1 bs=4k count=1 seek=\$((chunk * 16 * 13 + chunk % 16)) oflag=direct status=none; done"
  before=$(bytes_to_node_2)
  kubectl patch mirror standby --type merge -p "{\"spec\": {\"replicationSchedule\": \"$(date -u -d '+1 second' '+%-S %-M %-H %-d %-m *')\"}}" >/dev/null
  wait_for 600 "the increment" bash -c "[[ \$(ip netns exec $NETNS kubectl get mirror standby -o jsonpath='{.status.syncedAt}') > $first ]]"
  printf "increment of %s chunks, bytes on the link over the chunks' bytes: %.3fx\n" "$CHANGED_CHUNKS" \
    "$(jq -n "($(bytes_to_node_2) - $before) / ($CHANGED_CHUNKS * 65536)")"
  expect "the mirror is whole" "$(hash_of "$1")" on_node 2 hash_of "$(device_of standby)" >&2
}

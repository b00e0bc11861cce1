# shellcheck shell=bash
# Pods on two nodes write to one claim, which Cistern serves from an XFS volume on the first.

read_write_many() {
  local written
  NAMESPACE=tenant
  start_kube_proxy
  namespace "$NAMESPACE"
  { example read-write-many s/uploads/many/ && pod one many; } | apply
  # The server starts first, and has to learn of the second node while it runs.
  add_second_node
  await_pod one
  written=$(write_samples one many)
  wait_for 600 "the second node to be admitted" is_admitted node-2
  # A change to the pod has kubelet refresh its ConfigMap now, and not in a minute.
  kubectl -n cistern-system annotate pods -l cistern.dev/share nodes=2 >/dev/null
  on_node 2 pod two many | apply
  await_pod two

  expect_samples "$written" two many
  only_nodes_reach_the_share
  server_is_lost
  fills_and_grows
  is_restored
  shows_its_snapshot
  shows_an_ext4_snapshot
  kubectl delete namespace "$NAMESPACE" --wait=false >/dev/null
}

is_admitted() { kubectl -n cistern-system get configmap cistern-share-clients -o jsonpath='{.data}' | grep "$1"; }

admit_second_node() {
  start_kube_proxy
  add_second_node
  wait_for 600 "the second node to be admitted" is_admitted node-2
}

share_address() { kubectl -n cistern-system get services -l cistern.dev/share -o jsonpath='{.items[*].spec.clusterIP}'; }

# Each writer opens its file once, and prints a number only after it has synced that line.
start_writer() {
  in_pod "$1" "exec 3>/many/$1; round=1
    until [ -e /many/stop ]; do
      echo \$round | dd conv=fsync 2>/dev/null >&3
      echo \$round; round=\$((round + 1)); sleep 1
    done" >"$LAB/written-by-$1" 2>"$LAB/logs/writer-$1.log" &
}

lines_by() { wc -l <"$LAB/written-by-$1"; }
has_lines() { (($(lines_by "$1") >= $2)); }
await_writers() { for writer in one two; do wait_for 600 "pod $writer to go on writing" has_lines "$writer" $(($(lines_by "$writer") + 2)); done; }

share_device() { guest bash -c 'lvs --noheadings -o lv_kernel_minor -S "lv_name=~^share1" | tr -d " "'; }

# in_claim CLAIM SCRIPT: runs as root on a node, in a pod's mount of the claim.
in_claim() {
  local volume
  volume=$(kubectl -n "$NAMESPACE" get pvc "$1" -o 'jsonpath={.spec.volumeName}')
  guest bash -c "cd \$(findmnt -lnt nfs4 -o target | grep -m1 '$volume/mount') && $2"
}

# hold_lock CLAIM: from the second node.
hold_lock() {
  on_node 2 in_claim "$1" "rm -f /run/lock-holder; setsid flock lock sh -c 'echo \$\$ >/run/lock-holder; exec sleep 10000' &>/dev/null &"
  wait_for 120 "the second node to take a lock" on_node 2 guest test -s /run/lock-holder
}

# expect_lock_held CLAIM: and lets it go.
expect_lock_held() {
  expect "the second node's lock has survived" held in_claim "$1" "flock --nonblock --conflict-exit-code 9 lock true; (( \$? == 9 )) && echo held"
  on_node 2 guest kill "$(on_node 2 guest cat /run/lock-holder)"
}

server_is_lost() {
  local address device writer writers=()
  address=$(share_address) device=$(share_device)
  for writer in one two; do start_writer "$writer" && writers+=("$!"); done
  hold_lock many
  await_writers

  say "with the controller down, the server and all that Cistern's namespace holds of the share are deleted"
  kubectl -n cistern-system scale deployment/cistern-controller --replicas 0 >/dev/null
  kubectl -n cistern-system wait --for delete pods -l app.kubernetes.io/component=controller --timeout 10m >/dev/null
  kubectl -n cistern-system delete statefulsets,services,pvc -l cistern.dev/share --timeout 10m >/dev/null
  kubectl -n cistern-system delete leases --all >/dev/null
  wait_for 120 "its volume to be closed" guest lvchange --activate n --select 'lv_name=~^share1'
  guest dmsetup create squatter --major "$(guest cat /proc/devices | awk '/device-mapper/ {print $1}')" --minor "$device" --notable
  kubectl -n cistern-system scale deployment/cistern-controller --replicas 1 >/dev/null
  await_writers

  expect "the share has its old address" "$address" share_address
  [[ $(share_device) != "$device" ]] || die "the volume came back as the same device"
  guest dmsetup remove squatter
  expect_lock_held many
  in_pod one "touch /many/stop; rm /many/lock"
  in_pod two "touch /many/stop"
  for writer in "${writers[@]}"; do wait "$writer" || die "a write failed"; done
  expect "the first node reads all that the second wrote to one open file" "$(<"$LAB/written-by-two")" in_pod one "cat /many/two"
  expect "and the other way round" "$(<"$LAB/written-by-one")" in_pod two "cat /many/one"
}

fills_and_grows() {
  local write="dd if=/dev/zero of=/many/more bs=1M count=16 conv=fsync 2>&1"
  # Allocating takes no time, and leaves the last few megabytes to be written.
  # shellcheck disable=SC2016 # the node's shell expands these
  in_claim many 'fallocate --length $(($(df --output=avail -B1 . | tail -n 1) - (4 << 20))) filler'
  expect "a full share refuses writes" "No space left on device" in_pod two "$write | grep -o -m1 'No space left on device'"
  kubectl -n "$NAMESPACE" patch pvc many -p '{"spec": {"resources": {"requests": {"storage": "500Mi"}}}}' >/dev/null
  kubectl -n "$NAMESPACE" wait --for 'jsonpath={.status.capacity.storage}=500Mi' pvc/many --timeout 10m >/dev/null
  expect "it has grown for both nodes" "1 1" echo "$(count_over_400mi one many) $(count_over_400mi two many)"
  expect "and takes writes again" "16+0 records out" in_pod two "$write | grep out"
}

take_snapshot() {
  snapshot_of "$1" | apply
  kubectl -n "$NAMESPACE" wait --for 'jsonpath={.status.readyToUse}=true' "volumesnapshot/$1" --timeout 10m >/dev/null
}

is_restored() {
  kubectl apply -f "$REPO/deploy/examples/snapshot-classes.yaml" >/dev/null
  take_snapshot many
  in_pod one "echo later >/many/two"
  {
    example export-policy 's|10.8.0.0/24|10.77.0.3/32|; s/Uid: 1000/Uid: 4242/; s/artifacts/restored/; s/10Gi/500Mi/' \
      '/accessModes/i\  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: many}'
    on_node 2 pod three restored
    claim small thin "" 32Mi ReadWriteMany | annotated 'snapshotDirectory: "true", cistern.dev/fileSystem: ext4'
    pod four small
  } | apply
  await_pod three
  expect "a restore, on the other node, holds what its snapshot held" "$(<"$LAB/written-by-two")" in_pod three "cat /restored/two"
  expect "its export policy squashes that node's users" 4242 in_pod three "touch /restored/new; stat -c %u /restored/new"
  expect "and lets the other node only read" "Read-only file system" guest bash -c "
    mount.nfs $(kubectl get logicalvolumes -o json | jq -r '.items[] | select(.spec.source).status.address'):/ /mnt -o vers=4.2,port=12049
    cat /mnt/new && touch /mnt/other 2>&1 | grep -o 'Read-only.*'; umount /mnt"
}

shows_its_snapshot() {
  expect "its snapshot is in .snapshot, on the other node too" "$(<"$LAB/written-by-two") later" in_pod two "echo \"\$(cat /many/.snapshot/*/two) \$(cat /many/two)\""
  expect "where not even root can write" "Read-only file system" in_claim many "touch \$(echo .snapshot/*)/new 2>&1 | grep -o 'Read-only.*'"
  # This reader still has a file open.
  in_claim many "setsid sleep 20 <\$(echo .snapshot/*)/two &>/dev/null &"
  kubectl -n "$NAMESPACE" delete volumesnapshot many --timeout 10m >/dev/null
  wait_for 600 "the snapshot to be removed" prints 0 count logicalsnapshots
  wait_for 120 "it to leave .snapshot" prints "" in_pod two "ls /many/.snapshot"
  expect "the share goes on after a shown snapshot is deleted" later in_pod two "cat /many/two"
}

# A copy of an ext4 filesystem has the same id as the original, and Ganesha must still tell them apart.
shows_an_ext4_snapshot() {
  await_pod four
  # The listing is now in the client's cache.
  in_pod four "echo before >/small/file; ls /small/.snapshot"
  take_snapshot small
  in_pod four "echo after >/small/file"
  wait_for 120 "the ext4 snapshot to show" in_pod four "cat /small/.snapshot/*/file"
  expect "a share with ext4 shows its snapshot too" $'before\nafter' in_pod four "cat /small/.snapshot/*/file /small/file"
}

# The second node's first mount comes when there is no room for even a directory.
full_share() {
  admit_second_node
  { claim many thick "" 32Mi ReadWriteMany && pod one many; } | apply
  await_pod one
  expect "the share is full" "No space left on device" in_pod one "cd /many; touch lock
    for size in 1M 4k; do dd if=/dev/zero of=filler-\$size bs=\$size oflag=direct 2>/dev/null || true; done
    index=0; while mkdir \$index 2>/dev/null; do index=\$((index + 1)); done; mkdir last 2>&1 | grep -o 'No space.*'"
  on_node 2 pod two many | apply
  await_pod two
  hold_lock many
  kubectl -n cistern-system delete pods -l cistern.dev/share --timeout 10m >/dev/null
  wait_for 600 "the next server" in_pod one "ls /many && rm /many/filler-4k"
  expect_lock_held many
  kubectl delete pod/one pod/two pvc/many --timeout 10m >/dev/null
  expect_no_share_left
}

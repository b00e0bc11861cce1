# shellcheck shell=bash
# A database's data leaves its node in each of three ways, and is checked by its hashes every time.

leaving_a_node() {
  add_second_node
  on_node 2 expect_sound_node "on_host=false udev=false"
  kubectl apply -f "$REPO/deploy/examples/snapshot-classes.yaml" >/dev/null
  example claim "$FIRST_OBJECT" '/^metadata:/a\  annotations: {volume.kubernetes.io/selected-node: node-1}' | apply
  stateful_set database data | jq 'del(.spec.template.spec.nodeSelector)' | apply
  wait_for 600 "the database to run" in_pod database-0 true
  write_hashed_files
  cp "$LAB/hashes" "$LAB/hashes-at-snapshot"
  take_snapshot data

  is_moved_while_written
  is_restored_elsewhere_and_mirrored
  mirror_outlives_its_source
}

# It prints a file's hash only once that is synced, and goes on until its pod is stopped.
write_hashed_files() {
  # shellcheck disable=SC2016 # the pod's shell expands these
  in_pod database-0 'cd /data; round=1; while :; do
    head -c 100000 /dev/urandom | dd of=$round conv=fsync 2>/dev/null
    sha256sum $round; round=$((round + 1)); sleep 1
  done' >"$LAB/hashes" 2>"$LAB/logs/hashed-writer.log" &
  wait_for 600 "the first files" has_hashed 2
}

has_hashed() { (($(wc -l <"$LAB/hashes") >= $1)); }

# expect_hashes WHAT FILE POD CLAIM
expect_hashes() {
  expect "$1 ($(wc -l <"$2") files)" "$(<"$2")" in_pod "$3" "cd /$4; sha256sum $(awk '{print $2}' "$2" | xargs)"
}

node_of() { kubectl get pod "$1" -o jsonpath='{.spec.nodeName} {.status.phase}'; }

is_moved_while_written() {
  local before
  before=$(wc -l <"$LAB/hashes")
  in_lab "$CARGO_TARGET_DIR/release/cistern" move data --to node-2 --yes
  has_hashed $((before + 3)) || die "nothing was written during the move"
  wait_for 600 "the database to run on node-2" prints "node-2 Running" node_of database-0
  expect_hashes "the moved volume has all that was synced" "$LAB/hashes" database-0 data
  wait_for 120 "only the snapshot to be left on node-1" prints thin storage
}

is_restored_elsewhere_and_mirrored() {
  {
    example restore 's/monday/data/; s/cistern-local/thick/; s/20Gi/300Mi/'
    on_node 2 pod reader restored
  } | apply
  example mirror | apply
  await_pod reader
  expect_hashes "a restore on the other node, in another pool, has its snapshot's files" "$LAB/hashes-at-snapshot" reader restored
  kubectl delete volumesnapshot data --wait=false >/dev/null
}

synced_at() { date -d "$(kubectl get mirror standby -o jsonpath='{.status.syncedAt}')" +%s; }
has_synced_since() { (($(synced_at) > $1)); }

mirror_outlives_its_source() {
  kubectl wait --for 'jsonpath={.status.state}=established' mirror/standby --timeout 10m >/dev/null
  in_pod database-0 'cd /data; head -c 3000000 /dev/urandom | dd of=increment conv=fsync 2>/dev/null; sha256sum increment' >>"$LAB/hashes"
  local written
  written=$(date +%s)
  kubectl patch mirror standby --type merge -p '{"spec": {"replicationSchedule": "* * * * * *"}}' >/dev/null
  wait_for 600 "an increment to arrive" has_synced_since "$written"

  on_node 2 cut_power
  kubectl patch mirror standby --type merge -p '{"spec": {"state": "promoted"}}' >/dev/null
  example claim "$SECOND_OBJECT" 's/claimName: data/claimName: standby/' | apply
  await_pod app
  expect "the mirror is promoted" promoted kubectl get mirror standby -o jsonpath='{.status.state}'
  expect_hashes "with its source's power cut, it has all that was transferred" "$LAB/hashes" app data
  wait_for 600 "only the promoted volume to be left on node-1" prints thin storage
}

# shellcheck shell=bash
# One busy pod lives through an upgrade, an uninstall, a power cut, and the deletion of all that Cistern has in the cluster.

disasters() {
  local class
  add_immediate_classes
  { for class in "${CLASSES[@]}"; do claim "$class" "$class"; done && pod database "${CLASSES[@]}"; } | apply
  await_pod database
  # What the lab has installed must survive. Everything from here on is up to Cistern and the pod.
  guest sync
  start_writing
  upgrade_under_load
  uninstall_under_load
  power_cut
  cistern_is_pruned
  kubectl delete pod,pvc --all --wait=false >/dev/null
  expect_nothing_left
}

# Each round syncs a new file on every volume, and only then prints its number.
start_writing() {
  in_pod database "round=1; while :; do
    for class in ${CLASSES[*]}; do
      echo \$class \$round | dd of=/\$class/\$round conv=fsync 2>/dev/null
    done
    echo \$round; round=\$((round + 1)); sleep 2
  done" >"$LAB/acknowledged" 2>"$LAB/logs/writer.log" &
  await_more_writes
}

acknowledged() { wc -l <"$LAB/acknowledged"; }
has_written() { (($(acknowledged) >= $1)); }
await_more_writes() { wait_for 600 "the pod to go on writing" has_written $(($(acknowledged) + 2)); }

# expect_rounds COUNT: that many rounds can be read back from every volume.
expect_rounds() {
  local class round
  expect "all $1 synced rounds are on every volume" \
    "$(for class in "${CLASSES[@]}"; do for ((round = 1; round <= $1; round++)); do echo "$class $round"; done; done)" \
    in_pod database "for class in ${CLASSES[*]}; do cd /\$class; cat \$(seq $1); done"
}

node_pod() { kubectl -n cistern-system get pods -l app.kubernetes.io/component=node -o name; }

upgrade_under_load() {
  local old
  old=$(node_pod)
  # From here on one controller will do, and restarts twice as fast.
  install_chart --set node.resources.requests.memory=33Mi,controller.replicas=1
  [[ $(node_pod) != "$old" ]] || die "the upgrade did not replace the node's pod"
  # One failed write would have ended the writer.
  await_more_writes
  echo "ok: the pod kept writing while Cistern was upgraded"
}

uninstall_under_load() {
  local before
  before=$(storage)
  signal_container SIGSTOP cistern-node cistern
  claim unfinished thin-now | apply
  wait_for 600 "a claim to be guarded" prints 1 guarded_claims
  helm uninstall cistern --namespace cistern-system >/dev/null
  signal_container SIGCONT cistern-node cistern
  wait_for 600 "Cistern's pods to end" prints "" kubectl -n cistern-system get pods -o name
  expect "the uninstall has left no finalizer on a claim" 0 guarded_claims
  kubectl delete pvc unfinished --timeout 10m >/dev/null
  await_more_writes
  echo "ok: the pod keeps writing without Cistern"

  install_chart --set controller.replicas=1
  wait_for 600 "the deleted claim's record to go" prints "$(printf '%s Kept\n' "${CLASSES[@]}" | sort)" record_states
  expect "a new installation has every volume, and no other" "$before" storage
}

is_creating() { kubectl get logicalvolumes -o jsonpath='{.items[*].status.phase}' | grep -q Creating; }

power_cut() {
  local class rounds late=("${CLASSES[@]/#/late-}")
  for class in "${CLASSES[@]}"; do claim "late-$class" "$class-now"; done | apply
  local deadline=$((SECONDS + 120))
  until is_creating; do ((SECONDS < deadline)) || die "no volume was seen being created"; done
  cut_power
  rounds=$(acknowledged)
  say "the power is cut after $rounds rounds, with records $(kubectl get logicalvolumes,nfsvolumes -o jsonpath='{.items[*].status.phase}')"

  boot_guest udev
  start_kubelet
  pod late "${late[@]}" | apply
  wait_for 720 "the pod to run again" in_pod database true
  expect_rounds "$rounds"
  await_pod late
  in_pod late "for claim in ${late[*]}; do echo new >/\$claim/file; done"
  expect "each claim that was being provisioned has exactly one volume" "file file nfs nfs nfs nfs thick thick thin thin" storage
}

recover() { in_lab "$CARGO_TARGET_DIR/release/cistern" recover | tail -n 1; }

cistern_is_pruned() {
  local before
  before=$(storage)
  kubectl delete -f "$REPO/deploy/chart/crds" --wait=false >/dev/null
  kubectl delete namespace cistern-system --wait=false >/dev/null
  wait_for 600 "Cistern's pods to end" prints "" kubectl -n cistern-system get pods -o name
  # Kubernetes would not look again until half of their grace period has passed.
  kubectl annotate namespace cistern-system pods=gone &>/dev/null || true
  kubectl wait --for delete namespace/cistern-system --timeout 10m >/dev/null
  kubectl get logicalvolumes,nfsvolumes -o name | while read -r record; do
    kubectl patch "$record" --type merge -p '{"metadata": {"finalizers": null}}' >/dev/null
  done
  kubectl wait --for delete -f "$REPO/deploy/chart/crds" --timeout 10m >/dev/null
  expect "deleting the namespace, the CRDs and the records destroys no storage" "$before" storage

  install_chart --set controller.replicas=1
  expect "every volume is recovered" "$((2 * ${#CLASSES[@]})) recovered." recover
  expect_rounds 3
}

# shellcheck shell=bash
# The claim is deleted while CreateVolume is in flight, and the provisioner is killed.

claims_deleted_mid_create() {
  add_immediate_classes

  say "the storage is made, but the provisioner never reads the reply"
  start_creates_that_hang
  signal_container SIGSTOP cistern-controller provisioner
  signal_container SIGCONT cistern-node cistern
  wait_for 600 "the storage to be made" prints "file nfs nfs thick thin" storage
  expect "no PV was saved" 0 count pv
  delete_claims_and_kill_provisioner
  expect_nothing_left

  say "the node has not yet started on the volumes"
  start_creates_that_hang
  delete_claims_and_kill_provisioner
  wait_for 600 "the claims to go without the node" prints 0 count pvc
  signal_container SIGCONT cistern-node cistern
  expect_nothing_left
}

start_creates_that_hang() {
  local class
  signal_container SIGSTOP cistern-node cistern
  for class in "${CLASSES[@]}"; do claim "$class" "$class-now"; done | apply
  wait_for 600 "a record for each claim" prints "$(printf '%s Provisional\n' "${CLASSES[@]}" | sort)" record_states
  expect "each claim is guarded" "${#CLASSES[@]}" guarded_claims
}

delete_claims_and_kill_provisioner() {
  kubectl delete pvc --all --wait=false >/dev/null
  signal_container SIGKILL cistern-controller provisioner
}

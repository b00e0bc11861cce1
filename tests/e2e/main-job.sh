# shellcheck shell=bash
# A claim becomes a mounted volume in a real pod, and deleting it removes the storage.

main_job() {
  expect_sound_node "on_host=true udev=true"
  local class claims=("${CLASSES[@]}" raw-thick raw-thin raw-file) written
  local paths="${CLASSES[*]/%//data} /dev/raw-thick /dev/raw-thin /dev/raw-file"
  local hashes="cd /; for path in $paths; do head -c 1048576 \$path | sha256sum; done"

  expect "the controller has two replicas" 2 \
    kubectl -n cistern-system get deployment cistern-controller -o 'jsonpath={.status.readyReplicas}'
  {
    for class in "${CLASSES[@]}"; do claim "$class" "$class"; done
    for class in thick thin file; do example raw-block "$FIRST_OBJECT" "s/name: raw/&-$class/; s/cistern-local/$class/; s/10Gi/16Mi/"; done
    pod writer "${claims[@]}"
  } | apply
  await_pod writer
  expect "each claim has storage on its back end" "file file nfs nfs thick thick thin thin" storage
  expect "every record is Kept, under its claim" "$(printf '%s Kept\n' "${claims[@]}" | sort)" record_states
  wait_for 120 "the guard to release the claims" prints 0 guarded_claims
  expect "the classes' filesystems and options are mounted" "ext4 noatime xfs btrfs nfs vers=3 nfs4 vers=4.2" in_pod writer \
    "for class in ${CLASSES[*]}; do grep \" /\$class \" /proc/mounts | grep -oE ' (ext4|xfs|btrfs|nfs4?) |noatime|,vers=[0-9.]+' | tr -d ' ,'; done | xargs"

  in_pod writer "cd /; for path in $paths; do dd if=/dev/urandom of=\$path bs=1M count=1 conv=fsync 2>/dev/null; done"
  written=$(in_pod writer "$hashes")
  expect "the pod wrote different data to each" 8 bash -c "sort -u <<<'$written' | wc -l"
  expect "fsGroup owns what it wrote" "2000 2000 2000 2000 2000" in_pod writer "cd /; stat -c %g ${CLASSES[*]/%//data} | xargs"

  kubectl delete pod writer --timeout 10m >/dev/null
  wait_for 600 "the volumes to be unstaged" prints "" guest bash -c 'ls /var/lib/cistern/state/mounts'
  pod reader "${claims[@]}" | apply
  await_pod reader
  expect "a second pod reads the same data" "$written" in_pod reader "$hashes"

  kubectl delete pod/reader "${claims[@]/#/pvc/}" --timeout 10m >/dev/null
  expect_nothing_left
}

guarded_claims() { kubectl get pvc -o json | jq '[.items[] | select(.metadata.finalizers | index("csi.cistern.dev/csi-leak-protection"))] | length'; }
record_states() { kubectl get logicalvolumes,nfsvolumes -o json | jq -r '.items[].spec | .claim.name + " " + .state' | sort; }

# expect_sound_node CHOICE: of lvm, as the agent logs it.
expect_sound_node() {
  local pod
  pod=$(kubectl -n cistern-system get pods -l app.kubernetes.io/component=node --field-selector "spec.nodeName=$NODE" -o name)
  expect "on $NODE, lvm is run with $1" "$1" grep -om1 'on_host=.* udev=[a-z]*' <(kubectl -n cistern-system logs "$pod")
  expect "doctor passes there" "No fault was found." \
    tail -n 1 <(NAMESPACE=cistern-system in_pod "$pod" "cistern doctor --host-lvm --config /etc/cistern/config.yaml")
}

# shellcheck shell=bash
# Snapshots, restores, clones, growth and limits, through kubectl objects, with the source's pod running.

volume_life() {
  local class classes=(thick thin file nfs4) first second
  kubectl apply -f "$REPO/deploy/examples/snapshot-classes.yaml" -f "$REPO/deploy/examples/io-limits.yaml" >/dev/null
  { for class in "${classes[@]}"; do claim "$class" "$class"; done && pod source "${classes[@]}"; } | apply
  await_pod source
  first=$(write_random source "${classes[@]}")

  for class in "${classes[@]}"; do snapshot_of "$class"; done | apply
  kubectl wait --for 'jsonpath={.status.readyToUse}=true' volumesnapshot --all --timeout 10m >/dev/null
  second=$(write_random source "${classes[@]}")
  [[ $first != "$second" ]] || die "the second write changed nothing"

  {
    for class in "${classes[@]}"; do
      example restore "s/restored/&-$class/; s/monday/$class/; s/cistern-local/$class/; s/20Gi/500Mi/"
      example clone "s/cloned/&-$class/; s/name: data/name: $class/; s/cistern-local/$class/"
    done
    pod copies "${classes[@]/#/restored-}" "${classes[@]/#/cloned-}"
  } | apply
  await_pod copies
  expect "a restore holds the data from before its snapshot" "$first" hashes copies "${classes[@]/#/restored-}"
  expect "a clone holds the later data" "$second" hashes copies "${classes[@]/#/cloned-}"
  expect "a larger restore has a larger filesystem" 3 count_over_400mi copies restored-{thick,thin,file}

  expect "the sources start small" 0 count_over_400mi source thick thin file
  for class in "${classes[@]}"; do
    kubectl patch pvc "$class" -p '{"spec": {"resources": {"requests": {"storage": "500Mi"}}}}' >/dev/null
  done
  kubectl delete pod/copies --wait=false >/dev/null
  limit_slows_writes
  group_snapshot_is_cut

  # A change to the pod has kubelet look at its volumes now, and not in a minute.
  kubectl annotate pod source grown=true >/dev/null
  kubectl wait --for 'jsonpath={.status.capacity.storage}=500Mi' "${classes[@]/#/pvc/}" --timeout 10m >/dev/null
  expect "the filesystems grew under the running pod" 3 count_over_400mi source thick thin file
  expect "growth kept the data" "$second" hashes source "${classes[@]}"

  kubectl delete pod,pvc,volumegroupsnapshot --all --wait=false >/dev/null
  kubectl delete "${classes[@]/#/volumesnapshot/}" --wait=false >/dev/null
  expect_nothing_left
}

limit_slows_writes() {
  local free limited
  free=$(seconds_to_write_5mi)
  use_attributes slow
  limited=$(seconds_to_write_5mi)
  # At 512 KiB a second it cannot take much under ten, however fast the machine is.
  ((limited >= 8)) || die "5 MiB took ${limited}s under a limit of 512 KiB a second"
  echo "ok: 5 MiB took ${free}s with no limit and ${limited}s with one"
  expect "the limit is on the pods' cgroup" "rbps=max wbps=524288 riops=500 wiops=max" guest cut -d' ' -f2- /sys/fs/cgroup/kubepods/io.max
  use_attributes unlimited
  expect "the limit is lifted while the pod runs" "" guest cat /sys/fs/cgroup/kubepods/io.max
}

group_snapshot_is_cut() {
  kubectl label pvc thin file app=database >/dev/null
  example group-snapshot | apply
  kubectl wait --for 'jsonpath={.status.readyToUse}=true' volumegroupsnapshot/database --timeout 10m >/dev/null
  expect "a group snapshot has a member in each pool" "file thin" group_pools
}

group_pools() { kubectl get logicalsnapshots -l cistern.dev/group -o json | jq -r '[.items[].status.allocation.pool] | sort | join(" ")'; }

use_attributes() {
  kubectl patch pvc thin -p "{\"spec\": {\"volumeAttributesClassName\": \"$1\"}}" >/dev/null
  kubectl wait --for "jsonpath={.status.currentVolumeAttributesClassName}=$1" pvc/thin --timeout 10m >/dev/null
}

seconds_to_write_5mi() {
  # shellcheck disable=SC2016 # the pod's shell expands these
  in_pod source 'start=$(date +%s); dd if=/dev/zero of=/thin/load bs=64k count=80 oflag=direct 2>/dev/null; echo $(($(date +%s) - start))'
}

# write_random POD CLAIM...: prints the hashes of what it wrote.
write_random() {
  in_pod "$1" "for claim in ${*:2}; do dd if=/dev/urandom of=/\$claim/data bs=1M count=1 conv=fsync 2>/dev/null; sha256sum </\$claim/data; done"
}
hashes() { in_pod "$1" "for claim in ${*:2}; do sha256sum </\$claim/data; done"; }
count_over_400mi() { in_pod "$1" "cd /; stat -f -c '%b %S' ${*:2}" | awk '$1 * $2 > 400 * 2^20 {count++} END {print count + 0}'; }

# shellcheck shell=bash
# What SELinux adds to the main job: pods are confined, and each pod's volumes get its own label.

selinux() {
  local level=s0:c1,c2
  admit_second_node
  kubectl apply -f "$REPO/deploy/examples/snapshot-classes.yaml" >/dev/null
  {
    claim single thin "" 300Mi ReadWriteOncePod
    claim remote nfs4 "" 300Mi ReadWriteOncePod
    claim raw thick "volumeMode: Block" 32Mi
    claim small thin "" 32Mi ReadWriteMany | annotated 'snapshotDirectory: "true", cistern.dev/fileSystem: ext4'
    claim many thin "" 300Mi ReadWriteMany
    pod four single remote raw small many | sed "s/runAsUser:/seLinuxOptions: {level: \"$level\"}, &/"
  } | apply
  await_pod four
  expect "the node enforces its policy" 1 guest cat /sys/fs/selinux/enforce
  expect "the pod is confined" "system_u:system_r:container_t:$level" in_pod four "tr -d '\0' </proc/self/attr/current"
  expect "the volumes of a single pod are mounted with its label" 2 \
    guest grep -c "globalmount .*context=\"system_u:object_r:container_file_t:$level\"" /proc/mounts
  expect "and take writes" $'one\none' in_pod four "echo one | tee /single/file >/remote/file; cat /single/file /remote/file"
  expect "so does a device" two in_pod four "printf two | dd of=/dev/raw conv=fsync 2>/dev/null; head -c 3 /dev/raw"
  shows_an_ext4_snapshot

  in_pod four "echo before >/many/file"
  kubectl -n cistern-system delete pods -l cistern.dev/share --timeout 10m >/dev/null
  expect "a server with a new label serves the old one's files" $'before\nafter' in_pod four "echo after >>/many/file; cat /many/file"

  kubectl delete pods,pvc,volumesnapshots --all --timeout 10m >/dev/null
  expect_no_share_left
}

# shellcheck shell=bash
# What a pod wrote is what the next pod reads, after a fresh mount: on another node, where the volume can be there.

round_trip() {
  local claims=(thin thick nfs3 nfs4 share) class written
  admit_second_node
  {
    for class in thin thick nfs3 nfs4; do claim "$class" "$class"; done
    claim share thin "" 300Mi ReadWriteMany
    pod writer "${claims[@]}"
  } | apply
  await_pod writer
  written=$(write_samples writer "${claims[@]}")

  kubectl delete pod writer --timeout 10m >/dev/null
  wait_for 600 "the pod's volumes to be unstaged" prints 0 guest bash -c 'findmnt -lnt nfs,nfs4 | wc -l'
  { pod here thin thick && on_node 2 pod there nfs3 nfs4 share; } | apply
  await_pod here
  expect_samples "$written" here thin thick
  await_pod there
  expect_samples "$written" there nfs3 nfs4 share

  kubectl delete pod/here pod/there "${claims[@]/#/pvc/}" --timeout 10m >/dev/null
  expect_no_share_left
}

# Clients ask for holes and data in one call (READ_PLUS), which a server can get wrong for either kind of file.
# write_samples POD CLAIM...: prints what the files must hash to, from a copy in the pod's memory.
write_samples() {
  in_pod "$1" "head -c 3000001 /dev/urandom >/dev/shm/seed
    for directory in dev/shm ${*:2}; do
      cd /\$directory; cp /dev/shm/seed dense
      for block in 1 2 70 300; do dd if=dense of=sparse bs=20000 skip=\$((block % 7)) seek=\$block count=1 conv=notrunc; done
      dd if=/dev/null of=sparse bs=1M seek=9; sync dense sparse
    done 2>/dev/null
    cd /dev/shm; sha256sum dense sparse"
}

# expect_samples HASHES POD CLAIM...
expect_samples() {
  local claim
  for claim in "${@:3}"; do
    expect "pod $2 reads the dense and the sparse file of $claim" "$1" in_pod "$2" "cd /$claim; sha256sum dense sparse"
  done
}

# MicroK8s leaves a link at the usual place, through which the agent registers although it cannot mount for pods.
wrong_kubelet_dir() {
  [[ $KUBELET_DIR != /var/lib/kubelet ]] || die "this scenario needs a KUBELET_DIR other than the usual one"
  # Kubelet keeps its device plugins there, whatever its directory is.
  guest rm -rf /var/lib/kubelet
  guest ln -sT "$KUBELET_DIR" /var/lib/kubelet
  install_chart --set node.kubeletDir=/var/lib/kubelet
  { claim data thin && pod misled data; } | apply
  wait_for 600 "the pod's events to name the chart's value" has_event misled node.kubeletDir
  expect "the pod does not start" Pending kubectl get pod misled -o 'jsonpath={.status.phase}'
  install_chart
  kubectl delete pod/misled pvc/data --timeout 10m >/dev/null
  guest rm /var/lib/kubelet
  expect_nothing_left
}

has_event() { kubectl get events --field-selector "involvedObject.name=$1" | grep -F "$2"; }

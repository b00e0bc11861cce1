# shellcheck shell=bash
# Volumes laid out as four other drivers leave them become Cistern's, under a running workload.

adoption() {
  local name names=(in-tree csi-nfs topolvm openebs) before
  lay_out_peers
  for name in "${names[@]}"; do claim "$name" '""' "volumeName: pv-$name" 16Mi; done | apply
  kubectl wait --for 'jsonpath={.status.phase}=Bound' pvc --all --timeout 10m >/dev/null
  before=$(claims_as_written)
  stateful_set reader in-tree | apply
  wait_for 600 "a pod to read through kubelet's own NFS" prints in-tree in_pod statefulset/reader "cat /in-tree/old"

  for name in "${names[@]}"; do in_lab "$CARGO_TARGET_DIR/release/cistern" adopt "default/$name" --yes; done
  stateful_set reader "${names[@]}" | apply
  wait_for 600 "a pod to read the old data" prints "${names[*]}" in_pod statefulset/reader "cd /; cat ${names[*]/%//old} | xargs"
  expect "every volume is Cistern's" csi.cistern.dev bash -c "sort -u <<<'$(kubectl get pv -o json | jq -r '.items[].spec.csi.driver')'"
  expect "the claims are as they were" "$before" claims_as_written
  expect "the old drivers' resources are gone" "" kubectl get -A logicalvolumes.topolvm.io,lvmvolumes -o name

  kubectl delete crd logicalvolumes.topolvm.io lvmvolumes.local.openebs.io >/dev/null
  kubectl delete statefulset,pvc --all --timeout 10m >/dev/null
  kubectl delete pv pv-in-tree >/dev/null
  expect "a directory that no driver made is kept" in-tree guest bash -c 'cat /srv/nfs/by-hand/old && rm -r /srv/nfs/by-hand'
  expect_nothing_left
}

claims_as_written() { kubectl get pvc -o json | jq -c '.items[] | [.metadata.uid, .spec]'; }

lay_out_peers() {
  local uid=0b6f7a52-3c1e-4d8a-9f10-5e2d7c4b9a01
  guest bash -ec "seed() { mkdir -p \$1 && echo \$2 >\$1/old; }
    seed /srv/nfs/by-hand in-tree; seed /srv/nfs/pv-csi-nfs csi-nfs; seed /tmp/topolvm topolvm; seed /tmp/openebs openebs
    lvcreate -qq -V 32M --thinpool pool -n $uid thin; mkfs.ext4 -q -d /tmp/topolvm /dev/thin/$uid
    lvcreate -qq -y -L 32M -n pv-openebs thick; mkfs.ext4 -q -d /tmp/openebs /dev/thick/pv-openebs"
  { peer_definition topolvm.io v1 LogicalVolume Cluster && peer_definition local.openebs.io v1alpha1 LVMVolume Namespaced; } | apply
  kubectl wait --for condition=Established crd --all >/dev/null
  {
    peer_volume in-tree "" "nfs: {server: $GUEST_IP, path: /srv/nfs/by-hand}"
    peer_volume csi-nfs nfs.csi.k8s.io "csi: {driver: nfs.csi.k8s.io, volumeHandle: '$GUEST_IP#srv/nfs#pv-csi-nfs##',
      volumeAttributes: {server: $GUEST_IP, share: /srv/nfs, subdir: pv-csi-nfs}}"
    peer_volume topolvm topolvm.io "csi: {driver: topolvm.io, volumeHandle: $uid, fsType: ext4}, $(on_this_node topology.topolvm.io/node)"
    peer_volume openebs local.csi.openebs.io "csi: {driver: local.csi.openebs.io, volumeHandle: pv-openebs, fsType: ext4,
      volumeAttributes: {openebs.io/volgroup: thick}}, $(on_this_node openebs.io/nodename)"
    echo "---
{apiVersion: topolvm.io/v1, kind: LogicalVolume, metadata: {name: pv-topolvm, finalizers: [topolvm.io/logicalvolume]}}
---
{apiVersion: local.openebs.io/v1alpha1, kind: LVMVolume, metadata: {name: pv-openebs, finalizers: [lvm.openebs.io/finalizer]}}"
  } | apply
}

on_this_node() { echo "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: $1, operator: In, values: [$NODE]}]}]}}"; }

# peer_volume NAME PROVISIONER FIELDS
peer_volume() {
  echo "---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv-$1, annotations: {pv.kubernetes.io/provisioned-by: '$2'}}, spec: {
  accessModes: [ReadWriteOnce], capacity: {storage: 32Mi}, persistentVolumeReclaimPolicy: Delete, $3}}"
}

# peer_definition GROUP VERSION KIND SCOPE
peer_definition() {
  echo "---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ${3,,}s.$1}, spec: {
  group: $1, scope: $4, names: {kind: $3, plural: ${3,,}s},
  versions: [{name: $2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}"
}

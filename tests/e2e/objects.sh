# shellcheck shell=bash
# What the scenarios make, and how they look at the result.

# expect WHAT EXPECTED COMMAND...: the command must succeed and print exactly EXPECTED.
expect() {
  local what=$1 expected=$2 found
  shift 2
  found=$("$@") || die "$what: the check itself failed: $found"
  [[ $found == "$expected" ]] || die "$what: expected '$expected', found '$found'"
  echo "ok: $what"
}

# prints EXPECTED COMMAND...: for wait_for.
prints() {
  local expected=$1 found
  shift
  found=$("$@") && echo "$found" && [[ $found == "$expected" ]]
}

# example NAME [SED EXPRESSIONS...]: a manifest of the manual. What the expressions leave of its class, size and image
# becomes the lab's, and its pod runs on $NODE.
example() {
  local name=$1
  shift
  echo ---
  sed "${@/#/--expression=}" -e 's/cistern-local/thin/; s/10Gi/300Mi/; s|image: busybox|image: "localhost/busybox:lab"|' \
    -e "/^  containers:/i\\  nodeSelector: {kubernetes.io/hostname: $NODE}" \
    -e '/^  containers:/i\  terminationGracePeriodSeconds: 1\n  automountServiceAccountToken: false' \
    "$REPO/deploy/examples/$name.yaml"
}

# Expressions for an example that has two objects.
# shellcheck disable=SC2016,SC2034 # the $ is sed's, and the scenarios use them
FIRST_OBJECT='/^---$/,$d' SECOND_OBJECT='1,/^---$/d'

# claim NAME CLASS [MORE SPEC FIELDS] [SIZE] [ACCESS MODE]
claim() {
  cat <<EOF
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1}, spec: {
  storageClassName: $2, accessModes: [${5:-ReadWriteOnce}], resources: {requests: {storage: ${4:-300Mi}}}, ${3:-}}}
EOF
}

# snapshot_of CLAIM: it has the claim's name.
snapshot_of() { example snapshot "s/Name: data/Name: $1/; s/monday/$1/"; }

# annotated "KEY: VALUE": gives the claim on its input one of Cistern's annotations.
annotated() { sed "s|}, spec: {|, annotations: {cistern.dev/$1}&|"; }

# pod NAME CLAIM...: an idle, unprivileged pod on $NODE with each claim at /CLAIM.
# Names that start with "raw" are devices.
pod() {
  local name=$1 claim volumes='' mounts='' devices=''
  shift
  for claim; do
    volumes+="{name: $claim, persistentVolumeClaim: {claimName: $claim}},"
    if [[ $claim == raw* ]]; then
      devices+="{name: $claim, devicePath: /dev/$claim},"
    else
      mounts+="{name: $claim, mountPath: /$claim},"
    fi
  done
  cat <<EOF
---
{apiVersion: v1, kind: Pod, metadata: {name: $name}, spec: {
  nodeSelector: {kubernetes.io/hostname: $NODE}, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, volumes: [$volumes],
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000, supplementalGroups: [6]},
  containers: [{name: main, image: "localhost/busybox:lab", args: [-c, "sleep 100000"],
                volumeMounts: [$mounts], volumeDevices: [$devices]}]}}
EOF
}

# stateful_set NAME CLAIM...: one such pod, which is made again when it goes.
stateful_set() {
  pod "$@" | kubectl create --dry-run=client -o json -f - | jq '{app: .metadata.name} as $labels | {
    apiVersion: "apps/v1", kind: "StatefulSet", metadata,
    spec: {podManagementPolicy: "Parallel", selector: {matchLabels: $labels}, template: {metadata: {labels: $labels}, spec}}}'
}

# For each class, CLASS-now provisions without waiting for a pod.
add_immediate_classes() {
  local class
  for class in "${CLASSES[@]}"; do
    kubectl get storageclass "$class" -o json | jq '.metadata = {name: (.metadata.name + "-now")} | .volumeBindingMode = "Immediate"'
  done | apply
}

namespace() { kubectl apply -f - <<<"{\"apiVersion\": \"v1\", \"kind\": \"Namespace\", \"metadata\": {\"name\": \"$1\"}}" >/dev/null; }

# These act in NAMESPACE.
NAMESPACE=default
apply() { kubectl -n "$NAMESPACE" apply -f - >/dev/null; }
await_pod() { kubectl -n "$NAMESPACE" wait --for condition=Ready "pod/$1" --timeout 10m >/dev/null; }
# Over websockets, kubectl can drop the output of a command that ends quickly.
in_pod() { KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false kubectl -n "$NAMESPACE" exec "$1" -- sh -ec "$2"; }
count() { kubectl get "$1" -o name | wc -l; }

# Storage as the guest sees it, without asking Cistern: a line for each LV, image or directory.
storage() {
  guest bash -c 'set -eo pipefail
    lvs --noheadings -o vg_name -S "lv_name!=pool" | tr -d " "
    find /var/lib/cistern/files -name "*.img" -printf "file\n"
    find /srv/nfs -mindepth 1 -maxdepth 1 ! -name .cistern -printf "nfs\n"' | sort | paste -sd' '
}

leftovers() {
  # shellcheck disable=SC2016 # the guest's shell expands it
  guest bash -c 'find /var/lib/cistern/files /var/lib/cistern/state/{marks,mounts} /srv/nfs -mindepth 1 ! -name .cistern-pool ! -name .cistern
    ls "$0/plugins/csi.cistern.dev/snapshots" 2>/dev/null
    losetup --all; grep kubernetes.io.csi /proc/mounts; true' "$KUBELET_DIR"
}

expect_nothing_left() {
  wait_for 600 "claims, PVs and records to go" prints "" kubectl get -A pvc,pv,logicalvolumes,nfsvolumes,logicalsnapshots,nfssnapshots -o name
  expect "no LV, image or directory remains" "" storage
  expect "no label, mark, mount or loop device remains" "" leftovers
}

expect_no_share_left() {
  expect_nothing_left
  on_node 2 expect_nothing_left
  wait_for 120 "servers, Services, syncs and Secrets to go" prints "" \
    kubectl get -A statefulsets,pods,services,secrets -l cistern.dev/share -o name
}

# signal_container SIGNAL POD_PREFIX CONTAINER
signal_container() {
  local id ids
  ids=$(kubectl -n cistern-system get pods -o json | jq -r --arg pod "$2" --arg name "$3" '.items[]
    | select(.metadata.name | startswith($pod)) | .status.containerStatuses[] | select(.name == $name) | .containerID')
  [[ $ids ]] || die "no container $3 in $2"
  for id in $ids; do guest ctr -n k8s.io tasks kill --signal "$1" "${id#containerd://}"; done
}

describe_cluster() {
  kubectl get pods,pvc,pv,volumesnapshots,cistern -A -o wide
  kubectl get events -A --field-selector reason!=MissingClusterDNS --sort-by .lastTimestamp | tail -n 40
  kubectl -n cistern-system logs -l app.kubernetes.io/name=cistern --all-containers --prefix --tail 15
  kubectl -n cistern-system logs -l cistern.dev/share --prefix --tail 30
  true
} >&2

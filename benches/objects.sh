# shellcheck shell=bash
# The objects that the benchmarks create, and a check of their results.

# expect WHAT EXPECTED COMMAND...: the command must succeed and print exactly EXPECTED.
expect() {
  local what=$1 expected=$2 found
  shift 2
  found=$("$@") || die "$what: the check itself failed: $found"
  [[ $found == "$expected" ]] || die "$what: expected '$expected', found '$found'"
  echo "ok: $what"
}

NAMESPACE=default
apply() { kubectl -n "$NAMESPACE" apply -f - >/dev/null; }

# claim NAME CLASS MORE_SPEC_FIELDS SIZE
claim() {
  echo "---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1}, spec: {
  storageClassName: $2, accessModes: [ReadWriteOnce], resources: {requests: {storage: $4}}, $3}}"
}

# pod NAME CLAIM...: an idle, unprivileged pod on $NODE with each claim at /CLAIM.
pod() {
  local name=$1 claim volumes='' mounts=''
  shift
  for claim; do
    volumes+="{name: $claim, persistentVolumeClaim: {claimName: $claim}},"
    mounts+="{name: $claim, mountPath: /$claim},"
  done
  echo "---
{apiVersion: v1, kind: Pod, metadata: {name: $name}, spec: {
  nodeSelector: {kubernetes.io/hostname: $NODE}, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, volumes: [$volumes],
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000, supplementalGroups: [6]},
  containers: [{name: main, image: 'localhost/busybox:lab', args: [-c, 'sleep 100000'], volumeMounts: [$mounts]}]}}"
}

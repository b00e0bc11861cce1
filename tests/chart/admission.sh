# shellcheck shell=bash
# The admission policy, with the tokens that kubelet would give to the agents' pods.

# as ACCOUNT KUBECTL ARGUMENTS...: node-1 and node-2 are agents in pods; node is their account without a pod.
as() { kubectl --kubeconfig "$LAB/share/$1.kubeconfig" "${@:2}" >/dev/null; }

pools_of() {
  jq -n --arg name "$1" '{apiVersion: "cistern.dev/v1alpha1", kind: "NodePools", metadata: {name: $name},
    spec: {formatVersion: 1, pools: [], topology: {}}}' >"$LAB/pools-$1.json"
  echo "$LAB/pools-$1.json"
}

policy_is_in_force() { (fails_with "token of a pod" as node create --dry-run=server -f "$(pools_of node-1)"); }

install_policy() {
  local node
  for node in node-1 node-2; do
    printf '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "%s"}}' "$node" | kubectl create -f - >/dev/null
    kubectl -n cistern-system run "$node" --image none \
      --overrides "{\"spec\": {\"nodeName\": \"$node\", \"serviceAccountName\": \"cistern-node\"}}" >/dev/null
    write_kubeconfig "$LAB/share/$node.kubeconfig" \
      "$(kubectl -n cistern-system create token cistern-node --bound-object-kind Pod --bound-object-name "$node")"
  done
  render --show-only templates/admission-policy.yaml | kubectl apply -f - >/dev/null
  wait_for 30 "the policy to be in force" policy_is_in_force
}

# record KIND NAME [SPEC]: one of node-1's, made by the controller.
record() {
  jq --arg kind "$1" --arg name "$2" --argjson spec "${3:-null}" '.spec += $spec |
    . + {apiVersion: "cistern.dev/v1alpha1", kind: $kind, metadata: {name: $name, finalizers: ["cistern.dev/storage"]}}' \
    "$REPO/tests/formats/v1/local-record.json" | as controller create -f -
}

# update ACCOUNT KIND/NAME [SPEC]: the patch of KubernetesStore::update, which repeats what it leaves unchanged.
update() {
  local patch
  patch=$(kubectl get "$2" -o json | jq -c --argjson change "${3:-null}" '{
    spec: ((.spec | {state, node, size, intake, grants: (.grants // []), examiners: (.examiners // []),
      limits: {}, tenure: {retain: false, rebound: false}, doomedAsUnused: false, released: false, fenced: false}) + $change),
    status: {obstacle: "as of \(.metadata.resourceVersion)", address: null}}')
  as "$1" patch "$2" --type merge -p "$patch"
}

an_agent_writes_only_its_own_pools() {
  objects --set admissionPolicy.enabled=false | holds 'all(.kind | startswith("ValidatingAdmission") | not)'
  install_policy
  fails_with "only its own NodePools" as node-2 create -f "$(pools_of node-1)"
  as node-1 create -f "$(pools_of node-1)"
  kubectl get nodepools node-1 -o json | jq '.spec.addresses = ["192.0.2.1"]' >"$LAB/changed.json"
  fails_with "only its own NodePools" as node-2 replace -f "$LAB/changed.json"
  fails_with "token of a pod" as node replace -f "$LAB/changed.json"
  as node-1 replace -f "$LAB/changed.json"
}

an_agent_writes_only_its_own_records() {
  local kind
  for kind in LogicalVolume NfsVolume LogicalSnapshot NfsSnapshot; do
    record "$kind" own
    update node-1 "$kind/own" '{"state": "Doomed"}'
    fails_with "token of a pod" update node "$kind/own"
    fails_with "only its own records" update node-2 "$kind/own"
    fails_with "only its own records" update node-2 "$kind/own" '{"node": "node-2"}'
    fails_with "only its own records" update node-1 "$kind/own" '{"node": "node-2"}'
    update controller "$kind/own" '{"node": "node-2"}'
    fails_with "only its own records" as node-1 delete "$kind/own" --wait=false
    as node-2 delete "$kind/own" --wait=false
    as node-2 patch "$kind/own" --type merge -p '{"metadata": {"finalizers": []}}'
    fails_with NotFound kubectl get "$kind/own"
  done
}

an_agent_cannot_widen_access() {
  local change grant='{"claim": {"namespace": "a", "name": "b", "uid": "c"}, "volumeName": "d", "from": {"namespace": "e", "name": "f"}'
  record LogicalVolume plain
  # The controller writes these nulls, and the agent's first patch drops them.
  record LogicalVolume full '{"source": "a", "serves": "b", "examiners": ["c"], "grants": ['"$grant"', "right": "ReadOnly"}],
    "intake": {"rate": null, "reopenedAt": 1, "pass": {"token": "t", "from": "a", "base": null}, "mirror": {"whole": null}}}'
  kubectl get logicalvolume/full -o json | holds '.spec.intake | has("rate") and (.pass | has("base"))'
  update node-1 logicalvolume/full
  kubectl get logicalvolume/full -o json | holds '.spec.intake | has("rate") or (.pass | has("base")) | not'
  update node-1 logicalvolume/plain '{"size": {"required": 1}, "storage": {"local": {"content": "xfs"}}}'

  for change in '"source": "x"' '"serves": "x"' '"examiners": ["x"]' '"grants": ['"$grant"', "right": "ReadWrite"}]'; do
    fails_with "may not change" update node-1 logicalvolume/plain "{$change}"
    fails_with "may not change" update node-1 logicalvolume/full "{$change}"
    fails_with "may not change" update node-1 logicalvolume/full "{${change%%:*}: null}"
  done
  fails_with "may end an intake" update node-1 logicalvolume/plain '{"intake": {}}'
  for change in '"pass": {"from": "x"}' '"pass": {"base": "x"}' '"pass": {"from": null}' '"pass": null' \
    '"mirror": {"whole": "x"}' '"reopenedAt": 2'; do
    fails_with "may end an intake" update node-1 logicalvolume/full "{\"intake\": {$change}}"
  done
  update node-1 logicalvolume/full '{"intake": null}'
  update controller logicalvolume/full '{"intake": {}, "examiners": [], "grants": []}'
}

only_the_agents_of_its_legs_and_its_primary_write_a_replicated_record() {
  local one='{"node": "node-1", "state": "Current", "since": 0}' two='{"node": "node-2", "state": "Blank", "since": 0}'
  local primary='{"node": "node-2", "address": "192.0.2.2", "forPods": true}'
  record LogicalVolume copied
  fails_with "may not give a volume replicas" update node-1 logicalvolume/copied "{\"replication\": {\"legs\": [$one, $two]}}"
  update controller logicalvolume/copied "{\"replication\": {\"legs\": [$one]}}"
  fails_with "only its own records" update node-2 logicalvolume/copied
  fails_with "only its own records" update node-2 logicalvolume/copied "{\"replication\": {\"legs\": [$one, $two]}}"
  update node-1 logicalvolume/copied "{\"replication\": {\"primary\": ${primary/node-2/node-1}}}"
  fails_with "only its own records" update node-2 logicalvolume/copied "{\"replication\": {\"primary\": $primary}}"
  update node-1 logicalvolume/copied '{"replication": {"primary": null}}'
  update node-2 logicalvolume/copied "{\"replication\": {\"primary\": $primary}}"
  update node-2 logicalvolume/copied '{"replication": {"primary": null}}'
  update controller logicalvolume/copied "{\"replication\": {\"legs\": [$one, $two]}}"
  fails_with "only its own records" as node-2 delete logicalvolume/copied --wait=false
  update node-2 logicalvolume/copied '{"node": "node-2"}'
}

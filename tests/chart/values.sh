# shellcheck shell=bash
# From values to objects.

the_schema_accepts_what_is_documented() {
  local values
  # The examples in the comments of values.yaml, and those in the manual.
  sed -E 's/^(pools|nodePools|backupTargets|[a-zA-Z]+Classes|  externalServers): (\[\]|\{\})$/\1:/; s/^( *)#  /\1  /' \
    "$CHART/values.yaml" >"$LAB/comments.yaml"
  sed -n '/^pools:$/,/^```$/p' "$REPO/docs/pools.md" | sed '/^```$/,$d' >"$LAB/manual.yaml"
  for values in "$LAB"/{comments,manual}.yaml "$REPO"/{tests/lab,deploy/examples}/values.yaml "$REPO/tests/chart/everything.yaml"; do
    objects --values "$values" | holds 'object("ConfigMap"; "cistern-node").data["config.yaml"] | contains("volumeGroup")'
  done
}

the_schema_refuses_mistakes() {
  local named values
  while read -r named values; do
    echo "$values" >"$LAB/mistake.yaml"
    fails_with "$named" render --values "$LAB/mistake.yaml"
  done <<'EOF'
pols         pols: []
kubletDir    node: {kubletDir: /k}
imge         sidecars: {resizer: {imge: a}}
request      sync: {resources: {request: {}}}
enable       monitoring: {dashboard: {enable: true}}
enabled      webhook: {enabled: "false"}
logFormat    logFormat: xml
metricsPort  node: {metricsPort: 65536}
metricsPort  node: {metricsPort: none}
port         transfers: {port: 0}
orphanGrace  orphanGrace: 1d
differ       replicas: {enabled: true, port: 9810}
transfers    {replicas: {enabled: true}, transfers: {enabled: false}}
enabled      storageClasses: [{name: a, parameters: {Replicas: "2"}}]
enabled      volumeAttributesClasses: [{name: a, parameters: {replicas: 3}}]
reclaim      storageClasses: [{name: a, reclaim: Retain}]
volumegroup  pools: [{name: a, type: lvm, volumeGroup: vg, volumegroup: vg}]
thinPool     pools: [{name: a, type: lvm-thin, volumeGroup: vg}]
stripes      pools: [{name: a, type: file, path: /a, stripes: 2}]
raid         pools: [{name: a, type: lvm, volumeGroup: vg, raid: "5"}]
capacity     pools: [{name: a, type: file, path: /a, capacity: 10GB}]
path         nodePools: {one: [{name: a, type: file, path: relative}]}
array        nodePools: {one: {pools: []}}
Node_1       nodePools: {Node_1: []}
Registery    global: {imageRegistery: a}
pattern      global: {imageRegistry: "https://a"}
digest       image: {digest: abc}
memroy       node: {resources: {limits: {memroy: 1Gi}}}
maxSurge     node: {updateStrategy: {rollingUpdate: {maxSurge: 1}}}
pol          storageClasses: [{name: a, parameters: {pol: fast}}]
quotes       storageClasses: [{name: a, parameters: {mountPermissions: 0770}}]
enabled      {snapshots: {enabled: false}, volumeSnapshotClasses: [{name: a}]}
secretName   backupTargets: [{name: a, repository: "s3:h/b"}]
repository   backupTargets: [{name: a, repository: "https://h/b", secretName: a}]
repository   backupTargets: [{name: a, repository: "s3:https://key:secret@h/b", secretName: a}]
offsite      volumeSnapshotClasses: [{name: a, parameters: {backupTarget: offsite}}]
minProp      pools: [{name: a, type: lvm, volumeGroup: vg, deviceSelector: {}}]
minsize      pools: [{name: a, type: lvm, volumeGroup: vg, deviceSelector: {minsize: 1Gi}}]
topologykey  webhook: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologykey: a}]}}}
EOF
}

the_schema_leaves_no_object_open() {
  holds '[paths(objects | .type == "object" and .additionalProperties != false and .propertyNames == null) | join(".")] ==
    ["definitions.labels"]' <"$CHART/values.schema.json"
}

each_component_gets_its_own_pod_settings() {
  objects "${EVERYTHING[@]}" | holds '[pod("controller"), pod("node"), pod("webhook") | [
      .metadata.labels.of, .metadata.annotations.of, .spec.nodeSelector.of, .spec.tolerations[0].key,
      (.spec.affinity | .. | (.topologyKey?, .key?) // empty), .metadata.labels["app.kubernetes.io/component"]
    ] | [length, unique[]]] == [[6, "controller"], [6, "node"], [6, "webhook"]]'
  objects "${EVERYTHING[@]}" | holds 'object("DaemonSet"; "cistern-node").spec.updateStrategy.rollingUpdate.maxUnavailable == "10%"'
  objects --set 'controller.nodeSelector.a=b,controller.tolerations[0].operator=Exists' |
    holds '[pod("controller", "webhook").spec | [.nodeSelector, .tolerations, .priorityClassName]] | .[0] == .[1] and .[1][0].a == "b"'
}

classes_have_what_their_values_say() {
  objects "${EVERYTHING[@]}" | holds '(object("StorageClass"; "fast") | [.metadata.labels, .metadata.annotations, .allowedTopologies]) == [
      {tier: "gold"}, {"example.com/owner": "storage", "storageclass.kubernetes.io/is-default-class": "true"},
      [{matchLabelExpressions: [{key: "csi.cistern.dev/zone", values: ["a", "b"]}]}]] and
    [object("VolumeSnapshotClass"; "usual"), object("VolumeSnapshotClass"; "kept") |
      [.deletionPolicy, .parameters, (.metadata | .annotations // .labels | keys[])]] == [
      ["Delete", {}, "snapshot.storage.kubernetes.io/is-default-class"],
      ["Retain", {allowInconsistentCopy: "true"}, "velero.io/csi-volumesnapshot-class"]] and
    object("VolumeAttributesClass"; "slow").parameters == {writeBandwidth: "10485760", readIops: "500"}'
}

# node_config [HELM OPTIONS...]: as JSON. kubectl converts only what has a kind.
node_config() {
  objects "$@" | jq -r '.[] | .data["config.yaml"] // empty | "apiVersion: v1\nkind: File\n" + .' |
    kubectl patch --local -f - --type merge -p '{}' -o json | jq 'del(.apiVersion, .kind)'
}

a_node_can_have_its_own_pools() {
  node_config | holds '. == {pools: []}'
  node_config "${EVERYTHING[@]}" | holds '[.pools[].name] == ["fast", "safe", "found", "scratch"] and
    (.nodes | map_values(.pools |= map(.name))) == {"big.example": {pools: ["quoted", "scratch", "more"]}, diskless: {pools: []}}'
  objects "${EVERYTHING[@]}" | holds '
    def of_pools: map(select(.name | startswith("pool-")) | {(.name): (.mountPath // .hostPath.path)}) | add;
    [(container("node").volumeMounts, pod("node").spec.volumes) | of_pools == {"pool-0": "/srv/big", "pool-1": "/srv/common"}] | all'
  # Helm reads large numbers as floats, and would print them with an exponent.
  objects "${EVERYTHING[@]}" | holds '(container("node").args | any(. == "--transfer-rate=209715200")) and
    (object("ConfigMap"; "cistern-node").data["config.yaml"] | contains("capacity: 107374182400"))'
}

# shellcheck disable=SC2016 # jq's variables
backup_targets_reach_both_roles_and_their_classes_retain() {
  node_config "${EVERYTHING[@]}" | holds '.backupTargets[0] == {name: "offsite", repository: "s3:https://s3.example/bucket/a",
    region: "eu-west-1", bandwidth: 10485760, secretDir: "/etc/cistern-secrets/keys"} and .backupTargets[1].readOnly'
  objects "${EVERYTHING[@]}" | holds '[("controller", "node") as $role |
    (container($role).volumeMounts[] | select(.mountPath == "/etc/cistern-secrets/keys").name) as $name |
    pod($role).spec.volumes[] | select(.name == $name).secret] ==
      [{secretName: "keys", optional: true}, {secretName: "lesser.keys", optional: true}] and
    object("VolumeSnapshotClass"; "backup").deletionPolicy == "Retain"'
}

a_change_of_pools_restarts_no_agent() {
  { objects; objects --set-json 'pools=[{"name": "a", "type": "lvm", "volumeGroup": "vg"}]'; } | jq -s . |
    holds '.[0] != .[1] and (map(pod("node")) | .[0] == .[1])'
}

logs_and_probes_follow_their_values() {
  local summary='[container("controller", "node") | [
    (.args[] | capture("^--(log-format|metrics-address)=(?<value>.*)").value), .ports[]?.containerPort,
    ((.readinessProbe, .livenessProbe).httpGet // empty | .port + .path)] | join(" ")]'
  objects | holds "$summary"' ==
    ["text [::]:9808 9808 metrics/readyz metrics/healthz", "text [::]:9810 9810 metrics/readyz metrics/healthz"]'
  objects --set logFormat=json,controller.metricsPort=0 --set-string node.metricsPort=0 | holds "$summary"' == ["json", "json"]'
}

nothing_listens_on_ipv4_alone() {
  objects "${EVERYTHING[@]}" | holds '[.. | .args? // empty | .[] | select(test("address=.*:[0-9]+$"))] | length == 3 and all(contains("=[::]:"))'
}

# The constraints are OpenShift's own: nonroot-v2 admits any fixed user but root, and privileged admits anything.
openshift_admits_every_pod() {
  local account constraint
  while read -r account constraint; do
    jq -n --arg account "$account" --arg name "$constraint" '{apiVersion: "authorization.k8s.io/v1", kind: "SubjectAccessReview", spec: {
      user: "system:serviceaccount:cistern-system:cistern-\($account)", resourceAttributes: {
        namespace: "cistern-system", verb: "use", group: "security.openshift.io", resource: "securitycontextconstraints", $name}}}' |
      kubectl create -f - -o json | holds .status.allowed
  done <<'EOF'
node         privileged
share-server privileged
controller   nonroot-v2
webhook      nonroot-v2
share-sync   nonroot-v2
EOF
  objects "${EVERYTHING[@]}" | holds '[pod("controller", "webhook").spec |
    (.securityContext | .runAsUser > 0 and .seccompProfile.type == "RuntimeDefault" and .seLinuxOptions == null),
    (.hostNetwork or .hostPID | not), (.volumes // [] | all(.configMap or .emptyDir or .secret)),
    (.containers[].securityContext | .allowPrivilegeEscalation == false and .capabilities == {drop: ["ALL"]})] | all'
}

it_suits_gitops() {
  render "${EVERYTHING[@]}" >"$LAB/first.yaml"
  render "${EVERYTHING[@]}" --is-upgrade | diff "$LAB/first.yaml" -
  render "${EVERYTHING[@]}" | diff "$LAB/first.yaml" -
  render "${EVERYTHING[@]}" --no-hooks | diff "$LAB/first.yaml" -
}

# images [HELM OPTIONS...]: from the text, which also has the image of shares and syncs, in a ConfigMap.
images() { render "${EVERYTHING[@]}" "$@" | jq -Rn '[inputs | capture("\\bimage: \"?(?<name>[^\"]*)").name] | unique'; }

every_image_can_be_overridden() {
  local sidecar digest names=image.repository=mirror.example/cistern,image.tag=v1
  for sidecar in provisioner resizer snapshotter snapshotMetadata; do
    names+=,sidecars.$sidecar.image=mirror.example/$sidecar:v1
  done
  images --set "$names" | holds '. == ["mirror.example/" + ("cistern", "provisioner", "resizer", "snapshotMetadata", "snapshotter") + ":v1"]'
  digest=sha256:$(printf %064d 1)
  images --set "global.imageRegistry=mirror.example:5000/k8s/,image.digest=$digest,sidecars.resizer.image=team/resizer:v1" |
    holds 'map(sub(":v.*"; "")) == ["mirror.example:5000/k8s/" +
      ("cistern@'"$digest"'", "sig-storage/csi-" + ("provisioner", "snapshot-metadata", "snapshotter"), "team/resizer")]'
}

the_api_server_accepts_it() {
  local foreign='.kind | IN("PrometheusRule", "ServiceMonitor", "SnapshotMetadataService")'
  # The defaults must not need the snapshot CRDs.
  render | kubectl apply --dry-run=server --validate=strict -f - >/dev/null
  install_snapshot_crds
  objects "${EVERYTHING[@]}" | holds "map(select($foreign)) | length == 3"
  objects "${EVERYTHING[@]}" | jq ".[] | select($foreign | not)" | kubectl apply --dry-run=server --validate=strict -f - >/dev/null
}

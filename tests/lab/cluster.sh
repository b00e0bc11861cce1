# shellcheck shell=bash
# A cluster in the lab, with Cistern installed from its chart and image. It starts with one node.
source "$REPO/deploy/image/oci.sh"

# The name that the chart has for a sidecar by default.
sidecar_image() { sed -n "s|^    image: \(.*/$1:.*\)|\1|p" "$REPO/deploy/chart/values.yaml"; }

# The lab reaches no registry, so it makes the other images it needs from local programs.
# CISTERN_IMAGE names an archive to use as Cistern's.
build_lab_images() {
  local images=$LAB/images work=$LAB/layers sidecar
  mkdir -p "$images" "$work/busybox/bin"
  cp "$GUEST_IMAGE/busybox" "$work/busybox/bin/"
  ln -s busybox "$work/busybox/bin/sh"
  oci_layer "$work/busybox" "$work/busybox.tar"
  oci_archive localhost/pause:lab "$images/pause.tar" '["busybox", "sleep", "1000000"]' "$work/busybox.tar"
  oci_archive localhost/busybox:lab "$images/busybox.tar" '["sh"]' "$work/busybox.tar"
  for sidecar in csi-provisioner csi-resizer csi-snapshotter; do
    install -D "$CISTERN_CACHE/bin/$sidecar" "$work/$sidecar/sidecar"
    oci_layer "$work/$sidecar" "$work/$sidecar.tar"
    oci_archive "$(sidecar_image "$sidecar")" "$images/$sidecar.tar" '["/sidecar"]' "$work/$sidecar.tar"
  done
  if [[ ${CISTERN_IMAGE:-} ]]; then
    cp "$CISTERN_IMAGE" "$images/cistern.tar"
  else
    "$REPO/deploy/image/build.sh" "${CISTERN_BIN:-$CARGO_TARGET_DIR/release/cistern}" "$images/cistern.tar"
  fi
  rm -r "$work"
}

# What a cluster's distribution provides for snapshots, from the module that go.mod pins.
install_snapshot_crds() {
  local client
  client=$(cd "$REPO/csi-sanity" && go mod download -json github.com/kubernetes-csi/external-snapshotter/client/v8 | jq -r .Dir)
  kubectl apply --server-side -k "$client/config/crd" >/dev/null
  kubectl wait --for condition=Established crd --all >/dev/null
}

start_snapshot_controller() {
  install_snapshot_crds
  daemon snapshot-controller snapshot-controller --kubeconfig "$KUBECONFIG" --feature-gates CSIVolumeGroupSnapshot=true
}

node_has_driver() { kubectl get csinode "$NODE" -o jsonpath='{.spec.drivers[*].name}' | grep csi.cistern.dev; }

# start_cluster [HELM OPTIONS...]: MORE_IMAGES names a directory of archives that the nodes get too.
# shellcheck disable=SC2120 # most clusters need no options
start_cluster() {
  start_cluster_without_cistern
  start_snapshot_controller
  install_chart "$@"
}

start_cluster_without_cistern() {
  # It has no kube-proxy, and so reaches the webhook's pods directly.
  start_api_server --enable-aggregator-routing
  start_controllers
  build_guest
  build_lab_images
  [[ -z ${MORE_IMAGES:-} ]] || cp "$MORE_IMAGES"/*.tar "$LAB/images/"
  cp "$KUBECONFIG" "$LAB/share/kubelet.kubeconfig"
  start_node udev
}

# start_node udev|bare
start_node() {
  start_guest "$1"
  guest_install "$(type -P kubelet)"
  start_kubelet
}

# Only shares need Services, and kube-proxy is dear under emulation.
start_kube_proxy() {
  ! guest pgrep --exact kube-proxy >/dev/null || return 0
  guest_install "$(type -P kube-proxy)"
  guest /lab/guest/start-kube-proxy "$POD_NETWORKS"
}

# It has neither lvm nor udev for Cistern to use.
add_second_node() {
  [[ ! -d $LAB/disks/node-2 ]] || return 0
  on_node 2 start_node bare
  on_node 2 start_kube_proxy
  wait_for 600 "the driver to register on node-2" on_node 2 node_has_driver
}

# Boots a node again after cut_power. A running node is left alone.
restore_power() {
  [[ ! -e $LAB/pids/$NODE ]] || return 0
  if [[ $NODE == node-1 ]]; then
    boot_guest udev
  else
    boot_guest bare
    start_kube_proxy
  fi
  start_kubelet
}

start_kubelet() {
  say "starting containerd and kubelet"
  guest /lab/guest/start-kubelet "$POD_NETWORK" "$KUBELET_DIR"
  wait_for 240 "$NODE to be ready" kubectl wait --for condition=Ready "node/$NODE" --timeout 5s
}

# install_chart [HELM OPTIONS...]: or upgrades it. CHART names another than this checkout's.
install_chart() {
  say "installing the chart"
  sed "s/10\.77\.0\.2/\"$(node_ip 1)\"/" "$REPO/tests/lab/values.yaml" >"$LAB/values.yaml"
  helm upgrade --install cistern "${CHART:-$REPO/deploy/chart}" --namespace cistern-system --create-namespace \
    --values "$LAB/values.yaml" --set "node.kubeletDir=$KUBELET_DIR" "$@" >/dev/null
  kubectl -n cistern-system rollout status daemonset,deployment --timeout 12m
  wait_for 120 "the driver to register with kubelet" node_has_driver
}

# Ends the guests and the control plane, and removes their disks and etcd's data. Only the S3 server stays.
destroy_cluster() {
  local file
  for file in "$LAB"/pids/*; do
    [[ $file != */weed ]] || continue
    end_daemon "$(<"$file")"
    rm "$file"
  done
  for file in "$LAB"/disks/node-*; do ip -n "$NETNS" link delete "${file##*/}"; done
  ip -n "$NETNS" route flush root "$POD_NETWORKS"
  rm -r "$LAB"/{etcd,disks,images} "$LAB"/share/*
  mkdir "$LAB/share/bin"
}

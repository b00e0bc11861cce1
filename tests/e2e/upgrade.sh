# shellcheck shell=bash
# The last release is installed and filled, and is then upgraded, as CHANGELOG.md says, under running pods.

LAST_RELEASE=a423ab7
RELEASE=$CISTERN_CACHE/release-$LAST_RELEASE

# Its image is made by its own script, from this repository's history.
build_last_release() {
  [[ ! -e $RELEASE/images/cistern-$LAST_RELEASE.tar ]] || return 0
  say "building the release $LAST_RELEASE"
  mkdir -p "$RELEASE/source"
  git -C "$REPO" archive "$LAST_RELEASE" | tar -x -C "$RELEASE/source"
  [[ -x $RELEASE/bin/cistern ]] ||
    cargo install --locked --path "$RELEASE/source" --root "$RELEASE" --target-dir "$RELEASE/target"
  "$RELEASE/source/deploy/image/build.sh" "$RELEASE/bin/cistern" "$RELEASE/images/cistern-$LAST_RELEASE.tar"
}

start_cluster_of_last_release() {
  build_last_release
  CHART=$RELEASE/source/deploy/chart MORE_IMAGES=$RELEASE/images start_cluster
}

upgrade() {
  local claims=("${CLASSES[@]}" many small) written writer writers=() pods
  fill_last_release
  written=$(write_samples one "${claims[@]}")
  take_snapshot thin
  for writer in one two; do start_writer "$writer" && writers+=("$!"); done
  hold_lock many
  await_writers
  pods=$(kubectl get pods -o 'jsonpath={..uid} {..restartCount}')

  kubectl apply --server-side --force-conflicts -f "$REPO/deploy/chart/crds" >/dev/null
  install_chart
  wait_for 600 "the servers to run the new image" prints "localhost/cistern:$(crate_version) true" server_images
  await_writers

  expect_lock_held many
  in_pod one "touch /many/stop"
  for writer in "${writers[@]}"; do wait "$writer" || die "a write failed"; done
  expect "no line is lost of a file that was open all along" "$(<"$LAB/written-by-two")" in_pod one "cat /many/two"
  expect "no pod was restarted" "$pods" kubectl get pods -o 'jsonpath={..uid} {..restartCount}'
  expect "an old mount of a share on ext4 still takes writes" new in_pod two "echo new >/small/new; cat /small/new"

  kubectl delete pods one two --timeout 10m >/dev/null
  {
    claim restored thin 'dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: thin}'
    pod here thick thin file restored
    on_node 2 pod there nfs3 nfs4 many small
  } | apply
  await_pod here
  expect_samples "$written" here thick thin file restored
  await_pod there
  expect_samples "$written" there nfs3 nfs4 many small

  kubectl delete pods,pvc,volumesnapshots --all --timeout 10m >/dev/null
  expect_no_share_left
}

fill_last_release() {
  local class
  admit_second_node
  kubectl apply -f "$REPO/deploy/examples/snapshot-classes.yaml" >/dev/null
  {
    for class in "${CLASSES[@]}"; do claim "$class" "$class"; done
    claim many thin "" 300Mi ReadWriteMany
    claim small thick "" 64Mi ReadWriteMany
    pod one "${CLASSES[@]}" many small
  } | apply
  await_pod one
  on_node 2 pod two many small | apply
  await_pod two
}

server_images() {
  kubectl -n cistern-system get pods -l cistern.dev/share -o json |
    jq -r '[.items[] | "\(.spec.containers[0].image) \(.status.containerStatuses[0].ready)"] | unique[]'
}

# shellcheck shell=bash
# A cluster with the last release installed, for the upgrade scenario.

LAST_RELEASE=a423ab7
RELEASE=$CISTERN_CACHE/release-$LAST_RELEASE

# The release's own script makes its image, from this repository's history.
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

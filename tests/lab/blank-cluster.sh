# shellcheck shell=bash
# Clusters that can run PostgreSQL. docs/get-started.md begins with a release's files, blank disks and no snapshot CRDs.

# Debian's PostgreSQL, under the name and with the user of the usual image.
build_postgres_image() {
  local root work=$LAB/postgres
  root=$CISTERN_CACHE/postgres-$DEBIAN_SUITE.tar
  if [[ ! -f $root ]]; then
    say "building an image of PostgreSQL"
    # shellcheck disable=SC2016 # mmdebstrap's argument
    debian_root "$root.new" postgresql-17 --format=tar \
      --essential-hook='echo postgres:x:999:999::/tmp:/bin/sh >>"$1/etc/passwd"; echo postgres:x:999: >>"$1/etc/group"'
    mv "$root.new" "$root"
  fi
  mkdir -p "$work"/{usr/local/bin,run/postgresql}
  chmod 1777 "$work/run/postgresql"
  ln -s /usr/lib/postgresql/17/bin/{initdb,pg_isready,postgres,psql} "$work/usr/local/bin/"
  oci_layer "$work" "$work.tar"
  # shellcheck disable=SC2016 # for the container's shell
  oci_archive docker.io/library/postgres:17 "$1/postgres.tar" \
    '["sh", "-ec", "[ -s $PGDATA/PG_VERSION ] || initdb; exec postgres"]' "$root" "$work.tar"
}

start_cluster_for_postgres() {
  mkdir "$LAB/more-images"
  build_postgres_image "$LAB/more-images"
  MORE_IMAGES=$LAB/more-images start_cluster --set controller.replicas=1,webhook.enabled=false
  rm -r "$LAB"/{more-images,postgres,postgres.tar}
}

# The S3 server outlives the cluster.
start_cluster_for_backups() {
  [[ -d $LAB/weed ]] || start_s3
  start_cluster_for_postgres
  await_s3
}

start_blank_cluster() {
  mkdir "$LAB/more-images"
  build_postgres_image "$LAB/more-images"
  REGISTRY=localhost "$REPO/scripts/dist.sh" "$LAB/release" "amd64=${CISTERN_BIN:-$CARGO_TARGET_DIR/release/cistern}"
  CISTERN_IMAGE=$(echo "$LAB"/release/cistern-image-*.tar) MORE_IMAGES=$LAB/more-images DISKS=blank start_cluster_without_cistern
  rm -r "$LAB"/{more-images,postgres,postgres.tar} "$LAB"/release/cistern-image-*.tar
}

#!/usr/bin/env bash
# build.sh BINARY OUTPUT: the image of deploy/Dockerfile, built without a container engine.
# With no arguments it only prepares the tools layer, and prints its path. ARCH=arm64 is for that platform.
source "$(dirname "$0")/../../scripts/common.sh"
source "$REPO/deploy/image/oci.sh"
source "$REPO/scripts/emulation.sh"

ARCH=${ARCH:-$(host_arch)}
packages=$(paste -sd, "$REPO/deploy/image/packages.txt")

# The tools are a layer of their own, so a new binary is a small download.
tools=$CISTERN_CACHE/image-tools-$(fingerprint <<<"$packages $DEBIAN_SUITE $ARCH").tar
if [[ ! -f $tools ]]; then
  say "building the image's tools layer for $ARCH"
  if [[ $ARCH == "$(host_arch)" ]]; then
    debian_root "$tools.new" "$packages" --format=tar
  else
    with_arm64 debian_root "$tools.new" "$packages" --format=tar --architectures="$ARCH" --skip=check/qemu
  fi
  mv "$tools.new" "$tools"
fi

(($#)) || exec echo "$tools"
binary=$1 output=$2
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
install -D "$binary" "$work/root/usr/local/bin/cistern"
install -D -t "$work/root/usr/sbin" "$REPO"/deploy/image/sbin/*
cp -r "$REPO/deploy/image/etc" "$work/root/"
# Ganesha reads it, and not every runtime makes it.
ln -s /proc/self/mounts "$work/root/etc/mtab"
oci_layer "$work/root" "$work/layer.tar"
name=localhost/cistern:$(crate_version)
mkdir -p "$(dirname "$output")"
oci_archive "$name" "$output" '["cistern"]' "$tools" "$work/layer.tar"
say "wrote $name to $output"

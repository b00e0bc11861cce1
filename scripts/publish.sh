#!/usr/bin/env bash
# publish.sh DIRECTORY: pushes a release's image and chart to the registry that `make dist` was given.
# Log in first, with `skopeo login` and `helm registry login`.
source "$(dirname "$0")/common.sh"

cd "$1"
version=$(crate_version)
sha256sum --check --quiet SHA256SUMS
image=$(tar -xOf "cistern-image-$version.tar" index.json | jq -r '.manifests[0].annotations["io.containerd.image.name"]')
[[ $image != localhost/* ]] || die "this release names no registry; run 'make dist REGISTRY=HOST/PATH'"
skopeo copy --all "oci-archive:cistern-image-$version.tar" "docker://$image"
helm push "cistern-$version.tgz" "oci://${image%/*}/charts"

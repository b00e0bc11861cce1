# shellcheck shell=bash
# Writes container images with tar and jq alone.

# oci_layer DIRECTORY OUTPUT: the same files always give the same layer.
oci_layer() {
  tar -C "$1" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$2" .
}

# oci_blob LAYOUT MEDIA_TYPE FILE: stores FILE in the layout and prints its descriptor.
oci_blob() {
  local digest
  digest=$(sha256sum "$3" | cut -d' ' -f1)
  cp "$3" "$1/blobs/sha256/$digest"
  jq -n --arg type "application/vnd.oci.image.$2" --arg digest "sha256:$digest" --argjson size "$(stat -c%s "$3")" \
    '{mediaType: $type, digest: $digest, size: $size}'
}

# oci_index NAME:TAG: a layout's index.json, for the descriptor on standard input.
oci_index() {
  jq --arg name "$1" '{
    schemaVersion: 2,
    manifests: [. + {annotations: {"io.containerd.image.name": $name, "org.opencontainers.image.ref.name": ($name | sub(".*:"; ""))}}]
  }'
}

# oci_archive NAME:TAG OUTPUT ENTRYPOINT_JSON LAYER...: an OCI archive that `docker load` also reads.
oci_archive() {
  local name=$1 output=$2 entrypoint=$3 layout layer layers config
  shift 3
  layout=$(mktemp -d)
  mkdir -p "$layout/blobs/sha256"
  layers=$(for layer; do oci_blob "$layout" layer.v1.tar "$layer"; done | jq -s .)
  jq -n --argjson layers "$layers" --argjson entrypoint "$entrypoint" --arg arch "${ARCH:-$(host_arch)}" '{
    architecture: $arch, os: "linux",
    config: {Entrypoint: $entrypoint, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
    rootfs: {type: "layers", diff_ids: [$layers[].digest]}
  }' >"$layout/scratch"
  config=$(oci_blob "$layout" config.v1+json "$layout/scratch")
  jq -n --argjson layers "$layers" --argjson config "$config" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", config: $config, layers: $layers}' \
    >"$layout/scratch"
  oci_blob "$layout" manifest.v1+json "$layout/scratch" | oci_index "$name" >"$layout/index.json"
  jq --arg name "$name" 'def file: "blobs/" + (.digest | sub(":"; "/"));
    [{Config: (.config | file), RepoTags: [$name], Layers: [.layers[] | file]}]' "$layout/scratch" >"$layout/manifest.json"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  tar -C "$layout" -cf "$output" oci-layout index.json manifest.json blobs
  rm -r "$layout"
}

# oci_join NAME:TAG OUTPUT DIRECTORY: one image for all platforms, from the archives ARCH.tar in DIRECTORY.
oci_join() {
  local layout archive
  layout=$(mktemp -d)
  for archive in "$3"/*.tar; do
    tar -C "$layout" -xf "$archive"
    jq --arg arch "$(basename "$archive" .tar)" '.manifests[0] | del(.annotations) | .platform = {architecture: $arch, os: "linux"}' \
      "$layout/index.json"
  done | jq -s '{schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests: .}' >"$layout/scratch"
  oci_blob "$layout" index.v1+json "$layout/scratch" | oci_index "$1" >"$layout/index.json"
  tar -C "$layout" -cf "$2" oci-layout index.json blobs
  rm -r "$layout"
}

#!/usr/bin/env bash
# dist.sh DIRECTORY ARCH=BINARY...: writes a release's files into DIRECTORY, in place of an earlier release's.
# REGISTRY is where its image will be. PROJECT_URL is the project's page, beneath which are its releases and its manual.
source "$(dirname "$0")/common.sh"
source "$REPO/deploy/image/oci.sh"

output=$1 version=$(crate_version)
shift
REGISTRY=${REGISTRY:-localhost}
PROJECT_URL=${PROJECT_URL:-https://cistern.invalid}
[[ $REGISTRY =~ ^[a-z0-9][a-z0-9._:/-]*[a-z0-9]$ ]] || die "REGISTRY is '$REGISTRY'; write HOST[:PORT][/PATH] in lower case"
[[ $PROJECT_URL =~ ^https?://[A-Za-z0-9._:/~-]*[^/]$ ]] || die "PROJECT_URL is '$PROJECT_URL'; write a URL without a query or a final /"
[[ $(grep -cxE "(version|appVersion): $version" "$REPO/deploy/chart/Chart.yaml") == 2 ]] || die "the chart is not at version $version"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
release=$work/release
mkdir "$release" "$work/images"

# package_platform ARCH BINARY: prints the plugin's entry in the krew manifest.
package_platform() {
  local plugin=$work/plugin-$1 archive=kubectl-cistern-linux-$1.tar.gz
  ARCH=$1 "$REPO/deploy/image/build.sh" "$2" "$work/images/$1.tar"
  install -D "$2" "$plugin/kubectl-cistern"
  install -m 644 "$REPO/LICENSE" "$plugin/"
  tar -C "$plugin" --mtime=@0 --owner=0 --group=0 --numeric-owner -c kubectl-cistern LICENSE | gzip -n >"$release/$archive"
  cat <<EOF
    - selector:
        matchLabels: {os: linux, arch: $1}
      uri: $PROJECT_URL/releases/download/v$version/$archive
      sha256: "$(sha256sum <"$release/$archive" | cut -d' ' -f1)"
      bin: kubectl-cistern
EOF
}

cat >"$release/krew-cistern.yaml" <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: cistern
spec:
  version: v$version
  homepage: $PROJECT_URL
  shortDescription: Inspect and manage Cistern's volumes
  description: Lists Cistern's pools and volumes, explains claims that do not work, and moves, imports and recovers volumes.
  platforms:
EOF
for platform; do package_platform "${platform%%=*}" "${platform#*=}" >>"$release/krew-cistern.yaml"; done
oci_join "$REGISTRY/cistern:$version" "$release/cistern-image-$version.tar" "$work/images"

cp -r "$REPO/deploy/chart" "$work/"
cp "$REPO/LICENSE" "$work/chart/"
cp "$REPO/deploy/cistern.yaml" "$release/"
sed -i "s|localhost/cistern|$REGISTRY/cistern|; s|runbookUrl: docs/|runbookUrl: $PROJECT_URL/blob/v$version/docs/|" \
  "$work/chart/values.yaml" "$release/cistern.yaml"
helm package "$work/chart" --destination "$release" >/dev/null

(cd "$release" && sha256sum -- *) >"$work/SHA256SUMS"
mkdir -p "$output"
[[ ! -e $output/SHA256SUMS ]] || (cd "$output" && cut -d' ' -f3 SHA256SUMS | xargs rm -f --)
mv "$release"/* "$work/SHA256SUMS" "$output/"
say "wrote version $version to $output"

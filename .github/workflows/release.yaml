name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - id: names
        name: Check that the tag, the crate and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" deploy/chart/Chart.yaml
          grep -Fx "appVersion: $version" deploy/chart/Chart.yaml
          printf '%s\n' "version=$version" "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  build:
    needs: [version, ci]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
      IMAGE: ${{ needs.version.outputs.registry }}/cistern:${{ needs.version.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build the image
        run: |
          docker build -f deploy/Dockerfile -t "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Take the plugin from it
        run: |
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/cistern" kubectl-cistern
          ./kubectl-cistern --help
          tar -czf "kubectl-cistern-linux-$ARCH.tar.gz" kubectl-cistern LICENSE
      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.arch }}
          path: kubectl-cistern-*.tar.gz

  publish:
    needs: [version, build]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ${{ needs.version.outputs.registry }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {pattern: plugin-*, merge-multiple: true, path: dist}
      - name: Join the images under one name
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create -t "$REGISTRY/cistern:$VERSION" "$REGISTRY/cistern:$VERSION"-{amd64,arm64}
      - name: Package the chart and the manifest with that image
        run: |
          sed -i "s|localhost/cistern|$REGISTRY/cistern|" deploy/chart/values.yaml deploy/cistern.yaml
          cp LICENSE deploy/chart/
          cp deploy/cistern.yaml dist/
          helm package deploy/chart --destination dist
      - name: Publish
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/cistern-$VERSION.tgz" "oci://$REGISTRY/charts"
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS

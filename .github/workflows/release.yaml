name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

# The repository's variable REGISTRY says where the image and the chart go, as HOST/PATH. The variable REGISTRY_USER and
# the secret REGISTRY_PASSWORD log in there; GitHub's own registry needs neither.
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check that the tag names the crate's version, and that there is a destination
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          : "${REGISTRY:?set this variable in the settings of the repository}"

  ci:
    needs: check
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions: {contents: write, packages: write}
    # The binaries then run on any system with Debian 12's libc. Emulating arm64 needs the privileges.
    container:
      image: debian:bookworm
      options: --privileged --init
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      PROJECT_URL: ${{ github.server_url }}/${{ github.repository }}
      CISTERN_CACHE: /cache
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build
        run: |
          apt-get update -qq && apt-get install -y -qq make gh
          make dist
      - name: Push the image and the chart
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || startsWith(vars.REGISTRY, 'ghcr.io/') && github.token || '' }}
        run: |
          scripts/install.sh publish
          skopeo login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          PATH=$CISTERN_CACHE/bin:$PATH helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          make publish
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*

name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The scripts need Debian, and the lab needs namespaces, mounts and the loop devices that appear meanwhile.
    container:
      image: debian:bookworm
      options: --privileged --init
      volumes: ["/dev:/dev", /tmp, /cache]
    env:
      CISTERN_CACHE: /cache
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: .ci/run
      - run: make packages
      - if: failure()
        uses: actions/upload-artifact@v4
        with: {name: lab-logs, path: /cache/lab/*/logs}

  deny:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: make deny STRICT=1

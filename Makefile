# Each target installs what it lacks. Builds and downloads go to CISTERN_CACHE, outside the checkout.
export CISTERN_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cistern
export CARGO_TARGET_DIR ?= $(CISTERN_CACHE)/target
export PATH := $(CISTERN_CACHE)/bin:$(CISTERN_CACHE)/go/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
# The sidecars must be static, and with one setting throughout, vet, tests and builds share what they compile.
export CGO_ENABLED := 0
# They are only run by tests, so a quick build matters more than debugging or the last bit of speed.
GO_FLAGS := -gcflags='all=-dwarf=false -l'
go-tools lint conformance: export GOGC := 400

SHELL := /bin/bash
ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env "PATH=$(PATH)")
# A lab that starts meanwhile would keep a copy of every mount that it can see, and with it the device.
OWN_MOUNTS := $(ROOT) unshare --mount
INSTALL := scripts/install.sh
ARM64 := aarch64-unknown-linux-gnu
# Waits for the command in the background, and fails if it or the last one did.
AND_THAT_TOO = status=$$?; wait $$! && exit $$status
# Tests and benchmarks run as root and in the guest, where cargo is not, so their programs get fixed names.
link_programs = set -o pipefail; cargo test --locked --no-run $(1) --message-format json-render-diagnostics | \
  jq -r 'select(.profile.test and .executable) | .executable, "$(CISTERN_CACHE)/bin/" + .target.name + "-tests"' | \
  xargs -d '\n' -n 2 ln -sf

.NOTPARALLEL:
.PHONY: demo test test-long storage-long reliability-long matrix backups disasters encryption conformance upgrade check lint unit host-tests sync-tests \
        reliability soak soak-lvm second-year crash-points storage damage failover replicas chaos protocol sanity e2e bench image manifests \
        dist publish dist-tests get-started chart-tests packages deny lab-up lab-down debug release release-arm64 test-programs go-tools roots

demo: debug
	@$(INSTALL) storage
	$(OWN_MOUNTS) $(CARGO_TARGET_DIR)/debug/examples/demo $(CARGO_TARGET_DIR)/debug/cistern

# The release build and the cluster tests mostly use one core, so work that needs no guest runs beside each. The other
# guests wait their turn: starved of CPU, they would run into the driver's own time limits.
test:
	@$(INSTALL) build storage image lint go kubernetes guest servers promtool actionlint
	$(MAKE) release & $(MAKE) roots go-tools test-programs lint unit; $(AND_THAT_TOO)
	$(ROOT) tests/e2e/run & $(MAKE) host-tests chart-tests sync-tests reliability; $(AND_THAT_TOO)
	$(MAKE) storage failover sanity SANITY=--quick

# Many hours under emulation. Each part is a target of its own, and all run even if one fails.
test-long:
	$(MAKE) --keep-going get-started dist-tests sanity matrix backups disasters encryption upgrade conformance soak soak-lvm crash-points \
	  second-year reliability-long storage-long protocol replicas chaos

check: lint unit host-tests

lint: debug
	@$(INSTALL) lint go kubernetes actionlint
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	cd csi-sanity && ! gofmt -l . ../tests/conformance | grep . && go vet $(GO_FLAGS) ./...
	grep -rlE '^#(!.*sh$$| shellcheck)' .ci benches scripts deploy tests | xargs shellcheck
	actionlint .github/workflows/*.yaml
	scripts/manifests.sh --check

# The advisories need the network. Where it is missing they are left out, unless STRICT is set.
deny:
	@$(INSTALL) build git deny
	cargo deny --locked check licenses bans sources
	if cargo deny fetch db; then cargo deny --locked check advisories; \
	  else echo "advisories were NOT checked: their database cannot be reached" >&2; test -z "$(STRICT)"; fi

unit: debug
	@$(INSTALL) go
	cargo test --locked --quiet --bin cistern
	cd csi-sanity && go test $(GO_FLAGS) -count=1 ./...

# File pools and the real API server, on this machine.
host-tests: demo test-programs
	@$(INSTALL) kubernetes
	$(ROOT) tests/lab/quick-tests

chart-tests:
	@$(INSTALL) kubernetes promtool
	$(ROOT) tests/lab/chart-tests

# Each origin is a build of its own, which is too dear for every change.
packages: debug
	@$(INSTALL) storage git
	tests/lab/packages

sync-tests: test-programs
	@$(INSTALL) servers
	$(ROOT) tests/lab/sync-tests

# Kubernetes' own controllers, the crash points of a create, and a short soak.
reliability: test-programs go-tools
	@$(INSTALL) storage kubernetes s3
	$(ROOT) tests/lab/reliability-tests

# The other crash points on file pools, and more ways for a move or a mirror to break.
reliability-long: test-programs go-tools
	@$(INSTALL) storage kubernetes s3
	$(ROOT) tests/lab/reliability-tests --long

# The full soak, with a new seed each time unless SOAK_SEED is given.
soak: release test-programs go-tools
	@$(INSTALL) storage kubernetes s3
	$(ROOT) env CISTERN_BIN=$(CARGO_TARGET_DIR)/release/cistern SOAK_SEED=$(or $(SOAK_SEED),$$RANDOM) \
	  SOAK_OPERATIONS=$(or $(SOAK_OPERATIONS),10000) SOAK_KILLS=$(or $(SOAK_KILLS),200) tests/lab/host-tests slow::soak --nocapture

# The soak with encrypted volumes on LVM, in the guest.
soak-lvm: release test-programs go-tools
	@$(INSTALL) guest kubernetes s3
	$(ROOT) env SOAK_SEED=$(or $(SOAK_SEED),$$RANDOM) tests/lab/storage-tests slow::soak::guest --nocapture

# Every crash point on thick LVM, thin LVM and NFS.
crash-points: release test-programs
	@$(INSTALL) guest kubernetes s3
	$(ROOT) tests/lab/storage-tests slow::crashes::guest slow::crashes::encryption slow::crashes::backups::guest --show-output

# The rest of the tests on real LVM and NFS.
storage-long: release test-programs
	@$(INSTALL) guest kubernetes s3
	$(ROOT) tests/lab/storage-tests --long

# Real LVM and NFS, in the guest.
storage: release test-programs
	@$(INSTALL) guest kubernetes s3
	$(ROOT) tests/lab/storage-tests

# Every stored thing, damaged in each way.
damage: release test-programs
	@$(INSTALL) storage guest kubernetes s3
	$(ROOT) tests/lab/host-tests damage::
	$(ROOT) tests/lab/storage-tests damage::labels::guest::

# A replicated volume outlives the power of its node.
failover: release test-programs
	@$(INSTALL) guest kubernetes
	$(ROOT) env NODES=2 CISTERN_BIN=$(CARGO_TARGET_DIR)/release/cistern tests/lab/replica-tests failover::

replicas: release go-tools test-programs
	@$(INSTALL) guest image kubernetes s3
	$(ROOT) tests/lab/replica-tests features:: repairs::
	$(ROOT) tests/e2e/run replicas

# Faults against replicated volumes, with a new seed each time unless CHAOS_SEED is given; see docs/testing.md.
chaos: test-programs
	@$(INSTALL) guest kubernetes
	$(ROOT) env CHAOS_SEED=$(or $(CHAOS_SEED),$$RANDOM) tests/lab/replica-tests chaos::

# The model of the replication protocol, in longer histories than `make unit` tries.
protocol: debug
	cargo test --locked --bin cistern model::replication::tests -- --include-ignored --nocapture

sanity: release go-tools
	@$(INSTALL) storage guest kubernetes
	$(ROOT) tests/lab/sanity $(SANITY)

# SCENARIOS picks some of the modules in tests/e2e.
e2e: release go-tools test-programs
	@$(INSTALL) guest image kubernetes git
	$(ROOT) tests/e2e/run $(SCENARIOS)

# The main job on other kernels, and in clusters unlike the usual one. SETUPS picks some of those in tests/e2e/matrix.
matrix: release go-tools test-programs
	@$(INSTALL) guest image kubernetes
	$(ROOT) tests/e2e/matrix $(SETUPS)

backups disasters encryption upgrade: release go-tools test-programs
	@$(INSTALL) guest image kubernetes git s3
	$(ROOT) tests/e2e/run $@

# Growth, reverts, ephemeral volumes and pods with several claims; then a share's move, and a dead node's failover.
second-year: release go-tools test-programs
	@$(INSTALL) guest image kubernetes
	$(ROOT) tests/e2e/run self_care operations

# CLASSES and FOCUS pick a part, and a run goes on where the last one stopped; see tests/conformance/run.
conformance: release go-tools test-programs
	@$(INSTALL) guest image kubernetes
	cd tests/conformance && go vet $(GO_FLAGS) ./... && go build $(GO_FLAGS) -ldflags='-s -w' -o $(CISTERN_CACHE)/bin/ tool ./populator && \
	  go test $(GO_FLAGS) -ldflags='-s -w' -c -o $(CISTERN_CACHE)/bin/conformance.test
	$(ROOT) tests/conformance/run

# CASES picks some of those in benches/run. The client is optimised, since its time is part of each baseline.
bench: release go-tools
	@$(INSTALL) storage guest image kubernetes servers bench
	cd csi-sanity && go build -o $(CISTERN_CACHE)/bin/ ./bench
	$(call link_programs,--bench replication)
	$(ROOT) benches/run $(CASES)

image: release
	@$(INSTALL) image
	deploy/image/build.sh $(CARGO_TARGET_DIR)/release/cistern dist/cistern.tar

# A release's files, built on amd64. REGISTRY and PROJECT_URL say where they will be published; see scripts/dist.sh.
dist: release release-arm64
	@$(INSTALL) image kubernetes
	scripts/dist.sh dist amd64=$(CARGO_TARGET_DIR)/release/cistern arm64=$(CARGO_TARGET_DIR)/$(ARM64)/release/cistern

publish:
	@$(INSTALL) kubernetes publish
	scripts/publish.sh dist

# The files of `make dist`, away from the checkout: the arm64 demo under emulation, and the main job in a cluster.
dist-tests: dist go-tools test-programs
	@$(INSTALL) storage guest
	$(ROOT) tests/lab/dist-tests dist

# The commands of docs/get-started.md, on a node with blank disks.
get-started: release go-tools test-programs
	@$(INSTALL) guest image kubernetes
	$(ROOT) tests/e2e/run get_started

manifests: debug
	@$(INSTALL) kubernetes
	scripts/manifests.sh

lab-up: release go-tools
	@$(INSTALL) guest image kubernetes
	$(ROOT) tests/lab/manual up

lab-down:
	$(ROOT) tests/lab/manual down

# With the example, dependencies get the features that the tests use, and are built once for both.
debug:
	@$(INSTALL) build
	cargo build --locked --bin cistern --example demo --example writer

release:
	@$(INSTALL) build
	cargo build --locked --release

release-arm64:
	@$(INSTALL) build cross
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo build --locked --release --target $(ARM64)

test-programs: debug
	$(call link_programs,--test driver --test sync --test e2e --test replicas)

go-tools:
	@$(INSTALL) build go
	cd csi-sanity && go build $(GO_FLAGS) -ldflags='-s -w' -o $(CISTERN_CACHE)/bin/ tool

# The guest's disk and the image's tools layer.
roots:
	@$(INSTALL) guest image
	$(ROOT) bash -c 'source scripts/common.sh && source tests/lab/guest-image.sh && source tests/lab/guest-kernel.sh && build_guest'
	deploy/image/build.sh

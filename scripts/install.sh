#!/usr/bin/env bash
# Installs what is missing for the named groups: build, storage, image, lint, go, kubernetes, guest, git, servers, s3, bench,
# promtool, deny, actionlint, cross, publish.
# Debian packages go to the system; everything else goes to the cache.
source "$(dirname "$0")/common.sh"

RUST_VERSION=1.95.0
GO_VERSION=1.26.8
KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.5.21
HELM_VERSION=4.2.0
SEAWEEDFS_VERSION=4.18
RCLONE_VERSION=1.73
RESTIC_VERSION=0.18.1
CARGO_DENY_VERSION=0.19.0
ACTIONLINT_VERSION=1.7.12
KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl)

packages() {
  local missing=() package
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  have apt-get || die "these scripts install with apt; install the equivalents of: ${missing[*]}"
  say "installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

at_least() { [[ -n $2 && $(printf '%s\n' "$1" "$2" | sort -V | head -n1) == "$1" ]]; }
download() { curl --proto '=https' -fsSL "$@"; }

install_build() {
  packages gcc libc6-dev curl ca-certificates jq
  at_least "$RUST_VERSION" "$(rustc --version 2>/dev/null | cut -d' ' -f2)" && return
  say "installing Rust $RUST_VERSION"
  have rustup || download https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none
  rustup toolchain install "$RUST_VERSION" --profile minimal --component clippy,rustfmt
  ln -sf "$(dirname "$(rustup which --toolchain "$RUST_VERSION" cargo)")"/* "$CISTERN_CACHE/bin/"
  hash -r
}

install_storage() { packages e2fsprogs xfsprogs btrfs-progs mount util-linux; }
install_bench() {
  packages fio drbd-utils
  # Debian's rclone is years older than the one that people run.
  if have micromamba; then program rclone "$RCLONE_VERSION" ""; else have rclone || packages rclone; fi
  # So is its restic. The tests keep that one, and only the benchmark looks here.
  [[ -d $CISTERN_CACHE/restic ]] || ! have micromamba ||
    micromamba create -y -q -p "$CISTERN_CACHE/restic" -c conda-forge "restic=$RESTIC_VERSION"
}

install_publish() { packages skopeo; }

install_cross() {
  packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  [[ -d $(rustc --print target-libdir --target aarch64-unknown-linux-gnu) ]] ||
    rustup target add --toolchain "$(basename "$(rustc --print sysroot)")" aarch64-unknown-linux-gnu
}

install_git() { packages git; }
install_image() { packages mmdebstrap debian-archive-keyring jq; }

install_lint() {
  packages shellcheck
  { cargo clippy --version && cargo fmt --version; } &>/dev/null || rustup component add clippy rustfmt
}

install_go() {
  if ! at_least "${GO_VERSION%.*}" "$(go env GOVERSION 2>/dev/null | tr -d go)"; then
    say "installing Go $GO_VERSION"
    download "https://go.dev/dl/go$GO_VERSION.linux-$(dpkg --print-architecture).tar.gz" | tar -xz -C "$CISTERN_CACHE"
    hash -r
  fi
}

install_kubernetes() {
  packages iproute2 procps openssl jq
  local program arch missing=()
  for program in "${KUBERNETES_PROGRAMS[@]}" etcd helm; do
    have "$program" || missing+=("$program")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  if have micromamba; then
    local prefix=$CISTERN_CACHE/kubernetes
    [[ -x $prefix/bin/helm ]] || micromamba create -y -q -p "$prefix" -c conda-forge \
      "kubernetes-server=$KUBERNETES_VERSION" "kubernetes-client=$KUBERNETES_VERSION" kubernetes-helm etcd
    for program in "${missing[@]}"; do ln -sf "$prefix/bin/$program" "$CISTERN_CACHE/bin/"; done
    return
  fi
  arch=$(dpkg --print-architecture)
  for program in "${missing[@]}"; do
    case $program in
      etcd) download "https://github.com/etcd-io/etcd/releases/download/v$ETCD_VERSION/etcd-v$ETCD_VERSION-linux-$arch.tar.gz" |
        tar -xzO --wildcards '*/etcd' ;;
      helm) download "https://get.helm.sh/helm-v$HELM_VERSION-linux-$arch.tar.gz" | tar -xzO --wildcards '*/helm' ;;
      *) download "https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$arch/$program" ;;
    esac >"$CISTERN_CACHE/download"
    install "$CISTERN_CACHE/download" "$CISTERN_CACHE/bin/$program"
  done
}

install_guest() { packages qemu-system-x86 mmdebstrap debian-archive-keyring cpio kmod iproute2 socat e2fsprogs xz-utils; }

# Servers are unpacked into the cache: installing them would start them.
install_servers() {
  packages git openssh-client rsync zip unzip libarchive-tools p7zip-full openssl iproute2 libnettle8 libpcre2-8-0 libwrap0 libxxhash0
  local root=$CISTERN_CACHE/servers package
  if [[ ! -d $root ]]; then
    say "unpacking lighttpd and sshd"
    as_root apt-get update -qq
    mkdir -p "$root.new"
    (cd "$root.new" && apt-get download -qq -o APT::Sandbox::User=root lighttpd lighttpd-mod-openssl openssh-server)
    for package in "$root.new"/*.deb; do dpkg-deb --extract "$package" "$root.new"; done
    mv "$root.new" "$root"
  fi
  install_s3
}

install_s3() {
  packages restic
  have weed && return
  say "installing SeaweedFS"
  if have micromamba; then
    micromamba create -y -q -p "$CISTERN_CACHE/seaweedfs" -c conda-forge "seaweedfs=$SEAWEEDFS_VERSION"
    ln -sf "$CISTERN_CACHE/seaweedfs/bin/weed" "$CISTERN_CACHE/bin/"
  else
    download "https://github.com/seaweedfs/seaweedfs/releases/download/$SEAWEEDFS_VERSION/linux_$(dpkg --print-architecture).tar.gz" |
      tar -xz -C "$CISTERN_CACHE/bin" weed
  fi
}

# Debian's package would start a server too. Later releases give promtool a package of its own.
install_promtool() {
  have promtool && return
  say "unpacking promtool"
  local work package=prometheus
  work=$(mktemp -d)
  as_root apt-get update -qq
  [[ -z $(apt-cache search --names-only '^promtool$') ]] || package=promtool
  (cd "$work" && apt-get download -qq -o APT::Sandbox::User=root "$package")
  dpkg-deb --fsys-tarfile "$work"/*.deb | tar -x -C "$work" ./usr/bin/promtool
  install "$work/usr/bin/promtool" "$CISTERN_CACHE/bin/"
  rm -r "$work"
}

# program NAME VERSION URL [TAR OPTIONS...]: from conda-forge, or else from its makers' archive.
program() {
  local name=$1 version=$2 url=$3
  shift 3
  have "$name" && return
  say "installing $name"
  if have micromamba; then
    micromamba create -y -q -p "$CISTERN_CACHE/$name" -c conda-forge "$name=$version"
    ln -sf "$CISTERN_CACHE/$name/bin/$name" "$CISTERN_CACHE/bin/"
  else
    download "$url" | tar -xz -C "$CISTERN_CACHE/bin" "$@"
  fi
}

install_deny() {
  local archive
  archive=cargo-deny-$CARGO_DENY_VERSION-$(uname -m)-unknown-linux-musl
  program cargo-deny "$CARGO_DENY_VERSION" \
    "https://github.com/EmbarkStudios/cargo-deny/releases/download/$CARGO_DENY_VERSION/$archive.tar.gz" \
    --strip-components=1 "$archive/cargo-deny"
}

install_actionlint() {
  local archive
  archive=actionlint_${ACTIONLINT_VERSION}_linux_$(dpkg --print-architecture)
  program actionlint "$ACTIONLINT_VERSION" \
    "https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION/$archive.tar.gz" actionlint
}

mkdir -p "$CISTERN_CACHE/bin"
for group; do "install_$group"; done

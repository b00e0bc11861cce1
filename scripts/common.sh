# shellcheck shell=bash
# Sourced by every script: where things live, and the helpers they all use.
set -euo pipefail

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CISTERN_CACHE=${CISTERN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cistern}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CISTERN_CACHE/target}
# Tools that install.sh fetched come first: it only fetches what is absent or too old.
export PATH=$CISTERN_CACHE/bin:$CISTERN_CACHE/go/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || die "'$1' needs root, and sudo is not installed"
    sudo --preserve-env env "PATH=$PATH" "$@"
  fi
}

# wait_for SECONDS WHAT COMMAND...: repeats COMMAND until it succeeds.
wait_for() {
  local limit=$1 what=$2 start=$SECONDS
  shift 2
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS - start >= limit)); then
      "$@" >&2 || die "waited ${limit}s for $what"
      return
    fi
    sleep 0.5
  done
}

# A short digest of standard input, to name a cached build after its recipe.
fingerprint() { sha256sum | cut -c1-12; }

host_arch() { dpkg --print-architecture; }

crate_version() { sed -n 's/^version = "\(.*\)"/\1/p' "$REPO/Cargo.toml"; }

# The image and the lab's guests are this release, whatever this machine runs. A binary that is built here must not
# need a newer libc than that release has.
DEBIAN_SUITE=trixie

# debian_sources SUITE...: lines for a sources.list.
debian_sources() {
  local suite archive
  for suite; do
    [[ $suite == *-security ]] && archive=debian-security || archive=debian
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/$archive $suite main"
  done
}

# debian_root TARGET PACKAGES [MMDEBSTRAP OPTIONS...]: a minimal Debian, as a directory or a tar.
# PACKAGE/SUITE-backports takes that one package from the backports.
debian_root() {
  local target=$1 packages=$2
  shift 2
  debian_sources "$DEBIAN_SUITE"{,-updates,-security,-backports} |
    as_root mmdebstrap --quiet --variant=essential --include="$packages" \
      --dpkgopt='path-exclude=/usr/share/man/*' \
      --dpkgopt='path-exclude=/usr/share/locale/*' \
      --dpkgopt='path-exclude=/usr/share/doc/*' \
      --dpkgopt='path-include=/usr/share/doc/*/copyright' \
      "$@" "$DEBIAN_SUITE" "$target" -
}

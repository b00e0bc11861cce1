# shellcheck shell=bash
# Builds the guest's root disk once, into the cache. Its servers are unpacked there, never installed on this machine.

GUEST_PACKAGES=busybox-static,btrfs-progs,containerd,containernetworking-plugins,crun,e2fsprogs,iproute2,kmod,lvm2
GUEST_PACKAGES+=,cryptsetup-bin,curl,nftables
GUEST_PACKAGES+=,iptables,mount,netbase,nfs-common,nfs-kernel-server,procps,socat,thin-provisioning-tools,udev,xfsprogs
GUEST_IMAGE=$CISTERN_CACHE/guest-$DEBIAN_SUITE-$(fingerprint <"${BASH_SOURCE[0]}")

build_guest_image() {
  [[ -d $GUEST_IMAGE ]] && return
  say "building the guest's image"
  local work=$GUEST_IMAGE.new
  rm -rf --one-file-system "$work"
  mkdir -p "$work"
  debian_root "$work/root" "$GUEST_PACKAGES"
  mkdir -p "$work/root"/{lab,usr/lib/modules}
  : >"$work/root/etc/resolv.conf"
  cp "$work/root/usr/bin/busybox" "$work/"
  mkfs.ext4 -q -E lazy_itable_init=0 -d "$work/root" "$work/root.img" 24G >/dev/null
  rm -r --one-file-system "$work/root"
  mv "$work" "$GUEST_IMAGE"
}

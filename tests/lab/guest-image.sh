# shellcheck shell=bash
# Builds the guest's kernel, initramfs and root disk once, into the cache.
# Its servers and kernel are unpacked there, never installed on this machine.

GUEST_PACKAGES=busybox-static,btrfs-progs,containerd,containernetworking-plugins,e2fsprogs,iproute2,kmod,lvm2
GUEST_PACKAGES+=,iptables,mount,netbase,nfs-common,nfs-kernel-server,procps,runc,socat,thin-provisioning-tools,udev,xfsprogs
GUEST_IMAGE=$CISTERN_CACHE/guest-$({ cat "${BASH_SOURCE[0]}" && debian_suite; } | fingerprint)

unpack_kernel() {
  local root=$1 work=$2 package
  apt-get update -qq
  package=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
  (cd "$work" && apt-get download -qq -o APT::Sandbox::User=root "$package")
  dpkg-deb --fsys-tarfile "$work/$package"*.deb | tar -x -C "$root" --keep-directory-symlink
  rm "$work/$package"*.deb
  depmod -b "$root" "${package#linux-image-}"
  mv "$root"/boot/vmlinuz-* "$work/kernel"
}

build_initramfs() {
  local root=$1 work=$2 module count=10
  mkdir -p "$work"/initramfs/{modules,dev,root}
  cp "$root/bin/busybox" "$work/initramfs/"
  for module in $(modprobe -d "$root" -S "$(ls "$root/lib/modules")" --show-depends -a \
    virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p | awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
    cp "$module" "$work/initramfs/modules/$((count++))-${module##*/}"
  done
  cat >"$work/initramfs/init" <<'EOF'
#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /root/lab
exec /busybox switch_root /root /lab/guest/init
EOF
  chmod +x "$work/initramfs/init"
  (cd "$work/initramfs" && find . | cpio --quiet -o -H newc) >"$work/initrd"
  rm -r "$work/initramfs"
}

build_guest_image() {
  [[ -d $GUEST_IMAGE ]] && return
  say "building the guest's image"
  local work=$GUEST_IMAGE.new
  rm -rf --one-file-system "$work"
  mkdir -p "$work"
  debian_root "$work/root" "$GUEST_PACKAGES"
  mkdir "$work/root/lab"
  : >"$work/root/etc/resolv.conf"
  unpack_kernel "$work/root" "$work"
  build_initramfs "$work/root" "$work"
  cp "$work/root/bin/busybox" "$work/"
  mkfs.ext4 -q -E lazy_itable_init=0 -d "$work/root" "$work/root.img" 24G >/dev/null
  rm -r --one-file-system "$work/root"
  mv "$work" "$GUEST_IMAGE"
}

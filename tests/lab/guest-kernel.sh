# shellcheck shell=bash
# Builds the guest's kernel, initramfs and modules disk once, into the cache. KERNEL picks one of Debian's kernels.

KERNEL=${KERNEL:-stable}
case $KERNEL in
  stable) KERNEL_SUITE=$DEBIAN_SUITE ;;
  backports) KERNEL_SUITE=$DEBIAN_SUITE-backports ;;
  6.1) KERNEL_SUITE=bookworm ;;
  *) die "KERNEL is '$KERNEL', and must be stable, 6.1 or backports" ;;
esac
GUEST_KERNEL=$CISTERN_CACHE/kernel-$KERNEL_SUITE-$(fingerprint <"${BASH_SOURCE[0]}")

# download_kernel DIRECTORY: apt gets lists of its own there, so that this machine's stay as they are.
download_kernel() (
  local packages apt=(-qq -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State=$1" -o Dir::State::status=/dev/null -o "Dir::Cache=$1" -o APT::Sandbox::User=root)
  mkdir -p "$1/lists/partial"
  cd "$1" || exit
  debian_sources "$KERNEL_SUITE" >sources.list
  apt-get "${apt[@]}" update
  # Newer kernels come in several packages.
  mapfile -t packages < <(apt-cache "${apt[@]}" depends --recurse --important linux-image-amd64 | grep -E '^linux-(image|binary|modules)-[0-9]')
  apt-get "${apt[@]}" download "${packages[@]}"
)

# build_initramfs UNPACKED_KERNEL VERSION: prints the archive.
build_initramfs() {
  local root=$1/initramfs module count=10 checksum
  mkdir -p "$root"/{modules,dev,root}
  cp "$GUEST_IMAGE/busybox" "$root/"
  # crc32c, which ext4 loads on demand, is a module only in the older kernels.
  mapfile -t checksum < <(find "$1/lib/modules" -name 'crc32c_generic.ko*' -printf 'crc32c_generic\n')
  for module in $(modprobe -d "$1" -S "$2" --show-depends -a virtio_pci virtio_blk "${checksum[@]}" ext4 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
    count=$((count + 1))
    xz --decompress --force --stdout "$module" >"$root/modules/$count.ko"
  done
  cat >"$root/init" <<'EOF'
#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t ext4 -o ro /dev/vde /root/usr/lib/modules
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /root/lab
exec /busybox switch_root /root /lab/guest/init
EOF
  chmod +x "$root/init"
  (cd "$root" && find . | cpio --quiet -o -H newc)
}

build_guest_kernel() {
  [[ -d $GUEST_KERNEL ]] && return
  say "unpacking the kernel of $KERNEL_SUITE"
  local work=$GUEST_KERNEL.new package version
  local root=$work/root
  rm -rf --one-file-system "$work"
  mkdir -p "$root/usr/lib"
  ln -s usr/lib "$root/lib"
  download_kernel "$work/apt"
  # A guest has no use for these drivers, which are most of the package.
  for package in "$work"/apt/*.deb; do
    dpkg-deb --fsys-tarfile "$package" |
      tar -x -C "$root" --keep-directory-symlink --exclude='*/kernel/sound' --exclude='*/drivers/'{gpu,media,net/wireless,net/ethernet}
  done
  version=$(ls "$root/lib/modules")
  depmod -b "$root" "$version"
  find "$root" -type f -name 'vmlinuz*' -exec mv {} "$work/kernel" \;
  build_initramfs "$root" "$version" >"$work/initrd"
  mkfs.ext4 -q -O ^has_journal -d "$root/usr/lib/modules" "$work/modules.img" 1G >/dev/null
  rm -r --one-file-system "$root" "$work/apt"
  mv "$work" "$GUEST_KERNEL"
}

build_guest() {
  build_guest_image
  build_guest_kernel
}

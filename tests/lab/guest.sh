# shellcheck shell=bash
# Boots the guest and runs commands in it. The lab's share/ directory is its /lab.

GUEST_CORES=${GUEST_CORES:-2}

# on_node NUMBER COMMAND...: runs a function of the lab's for another guest than the first.
on_node() {
  local NODE=node-$1 GUEST_IP POD_NETWORK
  GUEST_IP=$(node_ip "$1") POD_NETWORK=$(pod_network "$1")
  "${@:2}"
}

# guest COMMAND...: runs in the guest, with its output and exit status.
guest() {
  local line status=255
  while IFS= read -r line; do
    if [[ $line == *"lab-exit-status "* ]]; then
      printf '%s' "${line%lab-exit-status *}"
      status=${line##* }
      break
    fi
    printf '%s\n' "$line"
  done < <(exec ip netns exec "$NETNS" socat -t 3600 - "TCP:$(as_host "$GUEST_IP"):7000,connect-timeout=2" <<<"$(printf '%q ' "$@")")
  # If the guest is stopped before it closes the connection, socat would wait on, and hold the caller's output open.
  kill "$!" 2>/dev/null || true
  return "$status"
}

# guest_install FILE [NAME]: puts a program on the guest's PATH.
guest_install() {
  local name=${2:-${1##*/}}
  cp -L "$1" "$LAB/share/bin/$name"
  guest install "/lab/bin/$name" /usr/local/bin/
}

# start_guest udev|no-udev|bare: boots a guest with the volume groups `thick` and `thin` (thin pool `pool`),
# and NFS 3 and 4 exports at /srv/nfs and, with root squashed, /srv/squashed.
# With DISKS=blank, the disks of those groups stay blank. A bare one has no udev, and has lvm only where the lab alone looks for it.
# The archives in the lab's images/ directory are put into its containerd.
start_guest() {
  build_guest
  local disks=$LAB/disks/$NODE
  [[ -d $LAB/disks ]] || prepare_root
  mkdir "$disks"
  cp --sparse=always "$LAB/disks/root" "$disks/"
  truncate -s 8G "$disks"/{thick,thin,export}
  mkfs.ext4 -q -E lazy_itable_init=0 "$disks/export"
  ip -n "$NETNS" -batch - <<EOF
tuntap add $NODE mode tap
link set $NODE master lab0 up
route add $POD_NETWORK via $GUEST_IP
EOF
  boot_guest "$1"
}

prepare_root() {
  mkdir "$LAB/disks"
  cp -r "$REPO/tests/lab/guest" "$LAB/share/"
  cp --sparse=always "$GUEST_IMAGE/root.img" "$LAB/disks/root"
  if [[ $SELINUX == enforcing ]]; then
    build_guest_policy
    cp -r "$GUEST_POLICY" "$LAB/share/selinux"
  fi
  [[ ! -d $LAB/images ]] || unshare --mount --pid --net --fork "$REPO/tests/lab/import-images" "$LAB/disks/root" "$LAB/images"
}

# The guest loses everything that it has not written to its disks.
cut_power() {
  end_daemon "$(<"$LAB/pids/$NODE")"
  rm "$LAB/pids/$NODE"
}

# boot_guest udev|no-udev|bare
boot_guest() {
  local disk drives=() security='' accel=(-accel tcg -cpu Nehalem)
  say "booting $NODE ($1)"
  # An old CPU is emulated faster: programs then avoid AVX and byte-wise string moves.
  [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo && accel=(-accel kvm -cpu host)
  for disk in root thick thin export; do
    drives+=(-drive "file=$LAB/disks/$NODE/$disk,format=raw,if=virtio,cache=unsafe,discard=unmap,detect-zeroes=unmap")
  done
  drives+=(-drive "file=$GUEST_KERNEL/modules.img,format=raw,if=virtio,readonly=on")
  [[ $SELINUX == off ]] || security=security=selinux
  # Without norandmaps, emulation translates each program anew every time it starts.
  # With room for only one core it leaves out the guest's atomic operations, and a busy virtio queue can stop for good.
  daemon "$NODE" qemu-system-x86_64 "${accel[@]}" -smp "$GUEST_CORES,maxcpus=$((GUEST_CORES > 1 ? GUEST_CORES : 2))" -m 4G \
    -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$GUEST_KERNEL/kernel" -initrd "$GUEST_KERNEL/initrd" "${drives[@]}" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off norandmaps transparent_hugepage=never init_on_alloc=0 net.ifnames=0 $security DEVICES=$1 DISKS=${DISKS:-pools} NODE=$NODE GUEST_IP=$GUEST_IP LAB_BITS=$LAB_BITS HOST_IP=$HOST_IP" \
    -virtfs "local,path=$LAB/share,mount_tag=share,security_model=none" -device virtio-rng-pci \
    -netdev "tap,id=net,ifname=$NODE,script=no,downscript=no" -device "virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:0${NODE#node-}"
  favour "$(<"$LAB/pids/$NODE")"
  wait_for 240 "$NODE to boot" has_booted_or_tripped
  if has_tripped; then
    ((${BOOTS:-1} < 3)) || die "the kernel of $NODE has crashed at three boots"
    cut_power
    BOOTS=$((${BOOTS:-1} + 1)) boot_guest "$1"
  fi
}

# Now and then one emulated core runs a stale translation of code that the booting kernel has just patched.
has_tripped() { grep -q 'int3: 0000' "$LAB/logs/$NODE.log"; }
has_booted_or_tripped() { has_tripped || guest true; }

# A guest spends much of a core on standing still, so it slows down far more than other work when it has to share.
# Where the scheduler groups processes by session, only the group's own niceness counts.
favour() {
  local group=/proc/$1/autogroup
  wait_for 30 "QEMU to start" grep -q qemu "/proc/$1/comm"
  { renice -n -6 -g "$1" >/dev/null && { [[ ! -e $group ]] || echo -6 >"$group"; }; } || say "$NODE keeps the usual priority"
}

# shellcheck shell=bash
# Runs arm64 programs on an amd64 machine.

# Debian 12's own QEMU lacks openat2, which Cistern needs. This one is static, so it runs on any release.
QEMU_ROOT=$CISTERN_CACHE/qemu-user-$DEBIAN_SUITE
BINFMT=/proc/sys/fs/binfmt_misc

# with_arm64 COMMAND...: the kernel hands arm64 programs to QEMU until COMMAND ends.
with_arm64() {
  local status=0
  if [[ ! -d $QEMU_ROOT ]]; then
    say "unpacking QEMU's user-mode emulator"
    as_root rm -rf --one-file-system "$QEMU_ROOT.new"
    debian_root "$QEMU_ROOT.new" qemu-user --variant=extract
    mv "$QEMU_ROOT.new" "$QEMU_ROOT"
  fi
  [[ -e $BINFMT/register ]] || as_root mount -t binfmt_misc binfmt_misc "$BINFMT"
  [[ -e $BINFMT/cistern-arm64 ]] ||
    sed -E "s|^:qemu-aarch64:|:cistern-arm64:|; s|:[^:]*:[A-Z]*\$|:$QEMU_ROOT/usr/bin/qemu-aarch64:F|" \
      "$QEMU_ROOT/usr/share/qemu/binfmt.d/qemu-aarch64.conf" | as_root tee "$BINFMT/register" >/dev/null
  "$@" || status=$?
  as_root tee "$BINFMT/cistern-arm64" <<<-1 >/dev/null
  return "$status"
}

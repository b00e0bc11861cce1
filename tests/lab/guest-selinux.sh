# shellcheck shell=bash
# Builds Debian's SELinux policy for the guests once, into the cache. They enforce it if SELINUX is `enforcing`.

SELINUX=${SELINUX:-off}
[[ $SELINUX =~ ^(off|enforcing)$ ]] || die "SELINUX is '$SELINUX', and must be off or enforcing"
GUEST_POLICY=$CISTERN_CACHE/selinux-$DEBIAN_SUITE-$(fingerprint <"${BASH_SOURCE[0]}")

build_guest_policy() {
  [[ -d $GUEST_POLICY ]] && return
  say "building the SELinux policy"
  local root=$GUEST_POLICY.new
  rm -rf --one-file-system "$root"
  debian_root "$root" selinux-policy-default,policycoreutils
  # The guest's root has no labels, so the node's own programs are exempt. Containers get Debian's rules unchanged.
  printf '(typepermissive %s)\n' kernel_t dockerd_t >"$root/lab.cil"
  # Linux 6.12 reads no newer format.
  echo 'policy-version = 33' >>"$root/etc/selinux/semanage.conf"
  chroot "$root" semodule --noreload --install /lab.cil
  mv "$root/etc/selinux" "$GUEST_POLICY"
  rm -r --one-file-system "$root"
}

# shellcheck shell=bash
# The lab: a network namespace with no route out, holding a control plane and QEMU guests.
# Set LAB_NAME, then source this file. Labs with different names do not see each other.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

((EUID == 0)) || die "the lab needs root"
LAB=$CISTERN_CACHE/lab/$LAB_NAME
NETNS=cistern-$LAB_NAME
source "$REPO/tests/lab/network.sh"
# The guest that commands are for; see on_node.
NODE="node-1"
GUEST_IP=$(node_ip 1)
POD_NETWORK=$(pod_network 1)
KUBELET_DIR=${KUBELET_DIR:-/var/lib/kubelet}
export KUBECONFIG=$LAB/admin.kubeconfig

source "$REPO/tests/lab/control-plane.sh"
source "$REPO/tests/lab/guest-image.sh"
source "$REPO/tests/lab/guest-kernel.sh"
source "$REPO/tests/lab/guest-selinux.sh"
source "$REPO/tests/lab/guest.sh"
source "$REPO/tests/lab/cluster.sh"
source "$REPO/tests/lab/agents.sh"
source "$REPO/tests/lab/s3.sh"

in_lab() { ip netns exec "$NETNS" "$@"; }
kubectl() { in_lab kubectl "$@"; }
helm() { in_lab helm "$@"; }

# daemon NAME COMMAND...: runs until lab_down, logging to logs/NAME.log.
daemon() {
  local name=$1
  shift
  setsid ip netns exec "$NETNS" "$@" </dev/null >"$LAB/logs/$name.log" 2>&1 &
  echo "$!" >"$LAB/pids/$name"
  disown
}

end_daemon() {
  kill -KILL "$1"
  timeout 10 tail --sleep-interval=0.05 --pid="$1" -f /dev/null || true
}

lab_up() {
  lab_down
  rm -rf --one-file-system "$LAB"
  mkdir -p "$LAB"/{logs,pids,share/bin}
  chmod 700 "$LAB"
  make_network
}

# Stops the lab and frees its disks. The logs stay until the next lab_up.
lab_down() {
  [[ -e /run/netns/$NETNS ]] || return 0
  # As a trap, this may interrupt a `read` that has emptied IFS.
  local pid IFS=$'\n'
  # A recorded id counts only while that process is still in the lab's namespace.
  for pid in $(ip netns pids "$NETNS" | grep -Fx -f <(cat "$LAB"/pids/* 2>/dev/null)); do
    end_daemon "$pid"
  done
  ip netns delete "$NETNS"
  rm -rf "$LAB"/{pids,etcd,disks,share,images,weed}
}

# A lab that lasts as long as the calling script.
lab_for_this_script() {
  trap 'status=$?; lab_down; ((status == 0)) || say "failed; the logs are in $LAB/logs"' EXIT
  lab_up
}

# shellcheck shell=bash
# The lab: a network namespace with no route out, holding a control plane and QEMU guests.
# Set LAB_NAME, then source this file. Labs with different names do not see each other.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

((EUID == 0)) || die "the lab needs root"
LAB=$CISTERN_CACHE/lab/$LAB_NAME
NETNS=cistern-$LAB_NAME
HOST_IP=10.77.0.1
# The guest that commands are for; see on_node.
NODE="node-1"
GUEST_IP=10.77.0.2
POD_NETWORK=10.78.1.0/24
# The bridge holds the `kubernetes` Service's address itself, so that it works on the host, and without kube-proxy.
API_IP=10.79.0.1
export KUBECONFIG=$LAB/admin.kubeconfig

source "$REPO/tests/lab/control-plane.sh"
source "$REPO/tests/lab/guest-image.sh"
source "$REPO/tests/lab/guest-kernel.sh"
source "$REPO/tests/lab/guest.sh"
source "$REPO/tests/lab/cluster.sh"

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
  ip netns add "$NETNS"
  ip -n "$NETNS" -batch - <<EOF
link set lo up
link add lab0 type bridge
address add $HOST_IP/24 dev lab0
address add $API_IP/32 dev lab0
link set lab0 up
EOF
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
  rm -rf "$LAB"/{pids,etcd,disks,share,images}
}

# A lab that lasts as long as the calling script.
lab_for_this_script() {
  trap 'status=$?; lab_down; ((status == 0)) || say "failed; the logs are in $LAB/logs"' EXIT
  lab_up
}

# shellcheck shell=bash
# shellcheck disable=SC2034 # the lab's other files use these
# The lab's addresses. IP_FAMILY=6 gives it no IPv4 but loopback.
# The bridge holds the `kubernetes` Service's address itself, so that it works on the host, and without kube-proxy.

IP_FAMILY=${IP_FAMILY:-4}
case $IP_FAMILY in
  4) LAB_PREFIX=10.77.0. LAB_BITS=24 ADDRESS_BITS=32 POD_NETWORKS=10.78.0.0/16 API_IP=10.79.0.1 SERVICE_NETWORK=10.79.0.0/24 ;;
  6) LAB_PREFIX=fd77:: LAB_BITS=64 ADDRESS_BITS=128 POD_NETWORKS=fd78::/48 API_IP=fd79::1 SERVICE_NETWORK=fd79::/112 ;;
  *) die "IP_FAMILY is '$IP_FAMILY', and must be 4 or 6" ;;
esac
HOST_IP=${LAB_PREFIX}1

node_ip() { echo "$LAB_PREFIX$(($1 + 1))"; }
pod_network() { if ((IP_FAMILY == 4)); then echo "10.78.$1.0/24"; else echo "fd78:0:0:$1::/64"; fi; }

# An address as it is written before a port or a path.
as_host() { if [[ $1 == *:* ]]; then echo "[$1]"; else echo "$1"; fi; }

make_network() {
  ip netns add "$NETNS"
  in_lab sysctl -qw net.ipv4.ip_forward=1
  ((IP_FAMILY == 4)) || in_lab sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
  ip -n "$NETNS" -batch - <<EOF
link set lo up
link add lab0 type bridge
address add $HOST_IP/$LAB_BITS dev lab0
address add $API_IP/$ADDRESS_BITS dev lab0
link set lab0 up
EOF
}

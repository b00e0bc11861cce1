# shellcheck shell=bash
# A cluster without kubelet: a bare API server and the controller on the host, and NODES guests that each run an agent.

start_agents() {
  local number pids=()
  start_bare_api_server
  build_guest
  prepare_root
  cp "$CISTERN_BIN" "$LAB/share/bin/cistern"
  for ((number = 1; number <= NODES; number++)); do
    on_node "$number" add_agent_node &
    pids+=("$!")
  done
  daemon controller env "KUBECONFIG=$LAB/share/controller.kubeconfig" "$CISTERN_BIN" controller \
    --endpoint "unix://$LAB/csi.sock" --state-dir "$LAB/controller" --namespace cistern-system --metrics-address 127.0.0.1:9808
  for number in "${pids[@]}"; do wait "$number"; done
}

add_agent_node() {
  kubectl create -f - >/dev/null <<<"---
{apiVersion: v1, kind: Node, metadata: {name: $NODE}, status: {conditions: [{type: Ready, status: 'True'}]}}"
  DISKS=blank start_guest "$(devices_of_node)"
  guest install /lab/bin/cistern /usr/local/bin/
  start_agent_on_node
}

# Real nodes have udev, and the image must do without.
devices_of_node() { if [[ $NODE == node-1 ]]; then echo udev; else echo no-udev; fi; }

start_agent_on_node() { guest env "CISTERN_WITHOUT=${WITHOUT:-}" /lab/guest/start-agent; }

restore_agent_node() {
  DISKS=blank boot_guest "$(devices_of_node)"
  start_agent_on_node
}

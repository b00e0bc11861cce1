# shellcheck shell=bash
# What a user waits for: from claims and their pods being made until they are Bound and running.

time_claims() {
  kubectl get storageclass thin -o json | jq '.metadata = {name: "bench"} | .parameters.fsType = "ext4"' | apply
  time_batch warm-up 1 1 >/dev/null
  time_batch first 1 1
  time_batch second 1 1
  time_batch third 1 1
  time_batch many 10 10
  guest bash -c "$(declare -f print_memory); print_memory"
}

print_memory() {
  local pid program first
  while read -r pid program first _; do
    awk -v name="$program ${first%%--*}" '{kib[$1] = $2} END {printf "%-20s %3.0f MiB resident, of which %.0f is its own and not its files; %d threads\n",
      name, kib["VmRSS:"] / 1024, kib["RssAnon:"] / 1024, kib["Threads:"]}' "/proc/$pid/status"
  done < <(ps -C cistern,sidecar,lvm -o pid=,args=)
}

# time_batch NAME PODS CLAIMS_FOR_EACH
time_batch() {
  local name=$1 pods=$2 each=$3 pod names one start bound
  NAMESPACE=$name
  kubectl create namespace "$name" >/dev/null
  wait_for 30 "the namespace's account" kubectl -n "$name" get serviceaccount default
  for pod in $(seq "$pods"); do
    mapfile -t names < <(seq -f "data-$pod-%g" "$each")
    for one in "${names[@]}"; do claim "$one" bench "" 32Mi; done
    pod "pod-$pod" "${names[@]}"
  done >"$LAB/batch.yaml"
  start=$EPOCHREALTIME
  kubectl -n "$name" create -f "$LAB/batch.yaml" >/dev/null
  await_all pvc Bound $((pods * each))
  bound=$(seconds_since "$start")
  await_all pods Running "$pods"
  printf '%3d claims in %2d pods: all Bound after %s s, all running after %s s\n' $((pods * each)) "$pods" "$bound" "$(seconds_since "$start")"
}

# await_all KIND PHASE COUNT: one watch, since polling would take the processor from what is measured.
await_all() {
  local name phase
  local -A reached=()
  while read -r name phase; do
    [[ $phase != "$2" ]] || reached[$name]=1
    ((${#reached[@]} < $3)) || return 0
  done < <(kubectl -n "$NAMESPACE" get "$1" --watch --request-timeout 20m -o 'jsonpath={.metadata.name} {.status.phase}{"\n"}' 2>/dev/null)
  die "only ${#reached[@]} of $3 $1 became $2"
}

seconds_since() { awk "BEGIN {printf \"%.1f\", $EPOCHREALTIME - $1}"; }

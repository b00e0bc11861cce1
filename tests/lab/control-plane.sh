# shellcheck shell=bash
# etcd and Kubernetes' control plane, on the host's side of the lab.

# write_kubeconfig FILE TOKEN
write_kubeconfig() {
  cat >"$1" <<EOF
apiVersion: v1
kind: Config
clusters:
  - name: lab
    cluster: {server: "https://$(as_host "$API_IP")", certificate-authority-data: "$(base64 -w0 "$LAB/ca.crt")"}
users: [{name: lab, user: {token: "$2"}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
EOF
  chmod 600 "$1"
}

make_credentials() {
  local admin key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  admin=$(openssl rand -hex 16)
  {
    openssl req -x509 "${key[@]}" -subj /CN=lab -keyout "$LAB/ca.key" -out "$LAB/ca.crt"
    openssl req -x509 "${key[@]}" -subj /CN=apiserver -keyout "$LAB/api.key" -out "$LAB/api.crt" \
      -CA "$LAB/ca.crt" -CAkey "$LAB/ca.key" \
      -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$API_IP"
    openssl genrsa -out "$LAB/accounts.key" 2048
  } 2>"$LAB/logs/openssl.log"
  echo "$admin,admin,admin,system:masters" >"$LAB/tokens.csv"
  write_kubeconfig "$KUBECONFIG" "$admin"
}

# start_api_server [FLAGS...]
start_api_server() {
  say "starting etcd and kube-apiserver"
  make_credentials
  daemon etcd etcd --data-dir "$LAB/etcd"
  daemon kube-apiserver kube-apiserver \
    --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address "$HOST_IP" \
    --tls-cert-file "$LAB/api.crt" --tls-private-key-file "$LAB/api.key" \
    --token-auth-file "$LAB/tokens.csv" --authorization-mode RBAC --allow-privileged \
    --service-cluster-ip-range "$SERVICE_NETWORK" --service-account-issuer https://lab.invalid \
    --service-account-key-file "$LAB/accounts.key" --service-account-signing-key-file "$LAB/accounts.key" \
    --kubelet-preferred-address-types InternalIP "$@"
  wait_for 90 "the API server" kubectl get --raw /readyz
}

start_controllers() {
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  # An emulated guest under load can miss heartbeats without being gone.
  daemon kube-controller-manager kube-controller-manager "${common[@]}" --root-ca-file "$LAB/ca.crt" \
    --service-account-private-key-file "$LAB/accounts.key" --node-monitor-grace-period 3m
  daemon kube-scheduler kube-scheduler "${common[@]}"
}

# Installs the chart's CRDs and accounts but no pods, and writes ROLE.kubeconfig into the share,
# for running the roles by hand with the rights they have in a cluster.
install_accounts() {
  local role
  kubectl create namespace cistern-system >/dev/null
  helm template cistern "$REPO/deploy/chart" --namespace cistern-system --set nodeFinalize=true,sync.enabled=true,replicas.enabled=true \
    --show-only 'templates/rbac*' |
    kubectl apply -f "$REPO/deploy/chart/crds" -f - >/dev/null
  kubectl wait --for condition=Established crd --all >/dev/null
  for role in controller node webhook; do
    write_kubeconfig "$LAB/share/$role.kubeconfig" \
      "$(kubectl -n cistern-system create token "cistern-$role" --duration 6h)"
  done
}

# An API server for tests that decide for themselves when a claim binds, and whose pods and nodes are only objects.
start_bare_api_server() {
  # The audit log lets them count Cistern's calls.
  cat >"$LAB/audit.yaml" <<EOF
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts:cistern-system"]}]
EOF
  start_api_server --disable-admission-plugins StorageObjectInUseProtection,ServiceAccount,TaintNodesByCondition \
    --audit-policy-file "$LAB/audit.yaml" --audit-log-path "$LAB/share/audit.log"
  install_accounts
}

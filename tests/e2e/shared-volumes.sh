# shellcheck shell=bash
# Annotated pods in two namespaces, on two nodes, follow a git repository.

shared_volumes() {
  local first second
  serve_repository
  first=$(commit first)
  namespace red && namespace blue
  {
    example synced-volume 's/1Gi/64Mi, accessMode: ReadWrite/; s/cistern-local/thick/' \
      's/syncInterval: 1m/syncInterval: 70s\n  syncTimeout: 69s/' \
      "s|https://git.example|http://$HOST_IP:8000|; /user:/d; /passwordFromSecret:/d"
    example shared-volume "$FIRST_OBJECT" 's/1Gi/64Mi/; s|storageClassName: .*|nfsServer: {url: 10.77.0.2, path: /srv/nfs}|'
  } | NAMESPACE=red apply
  # The pods come before the data, and must wait for it.
  annotated_pod "sharedvolume.csv: site, sharedvolume.sv: scratch" | NAMESPACE=red apply
  on_node 2 annotated_pod "sharedvolume.csv: site" | NAMESPACE=blue apply
  for NAMESPACE in red blue; do
    await_pod reader
    expect "in $NAMESPACE, the init container read the first commit" first kubectl -n "$NAMESPACE" logs reader -c init
  done
  expect "the status names it" "Ready $first" site_status
  expect "a volume with a source is read-only" "Read-only file system" in_pod reader "touch /site/new 2>&1 | grep -o 'Read-only.*'"
  NAMESPACE=red in_pod reader "echo mine >/scratch/note"
  expect "the other volume is a directory on the external server" mine guest cat /srv/nfs/scratch-red/note

  second=$(commit second)
  for NAMESPACE in red blue; do wait_for 600 "the next commit in $NAMESPACE" prints second in_pod reader "cat /site/page"; done
  wait_for 120 "the status to name the next commit" prints "Ready $second" site_status
  echo "ok: both pods read the next commit"

  kubectl -n blue delete pod reader >/dev/null
  wait_for 600 "the claim to go with its last pod" prints "" kubectl -n blue get pvc -o name
  kubectl delete csv site --wait=false >/dev/null
  wait_for 600 "the deletion to say what it waits for" prints "still waiting for these pods to be deleted: red/reader" \
    kubectl get csv site -o jsonpath='{.status.message}'
  NAMESPACE=red expect "the pod still has the volume meanwhile" second in_pod reader "cat /site/page"
  kubectl annotate csv site cistern.dev/force-delete=true >/dev/null
  wait_for 600 "the pod to be evicted" prints "" kubectl -n red get pods -o name
  kubectl delete namespace red blue --wait=false >/dev/null
  wait_for 600 "the shared volumes to go" prints "" kubectl get -A sv,csv -o name
}

site_status() { kubectl get csv site -o jsonpath='{.status.phase} {.status.lastSyncRevision}'; }

serve_repository() {
  rm -rf "$LAB"/www/*
  git init --quiet "$LAB/www/work"
  ln -s work/.git "$LAB/www/site.git"
  [[ -e $LAB/pids/httpd ]] || daemon httpd "$GUEST_IMAGE/busybox" httpd -f -p "$HOST_IP:8000" -h "$LAB/www"
}

# commit TEXT: prints the commit's id.
commit() {
  local git=(git -C "$LAB/www/work" -c user.name=lab -c user.email=lab@lab.invalid)
  echo "$1" >"$LAB/www/work/page"
  "${git[@]}" add page
  "${git[@]}" commit --quiet --message "$1"
  "${git[@]}" update-server-info
  "${git[@]}" rev-parse HEAD
}

annotated_pod() {
  cat <<EOF
---
{apiVersion: v1, kind: Pod, metadata: {name: reader, annotations: {$1, kubectl.kubernetes.io/default-container: main}}, spec: {
  nodeSelector: {kubernetes.io/hostname: $NODE}, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false,
  initContainers: [{name: init, image: "localhost/busybox:lab", args: [-c, "cat /site/page"]}],
  containers: [{name: main, image: "localhost/busybox:lab", args: [-c, "sleep 100000"]}]}}
EOF
}

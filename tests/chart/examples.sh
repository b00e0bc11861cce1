# shellcheck shell=bash
# The manifests of deploy/examples.

example_manifests() { find "$REPO/deploy/examples" -name '*.yaml' ! -name values.yaml | sort; }

every_example_is_linked() {
  local path
  for path in "$REPO"/deploy/examples/*; do
    grep -rqF "${path#"$REPO"/})" "$REPO/README.md" "$REPO/docs" || die "no page links to $path"
  done
}

the_api_server_accepts_every_example() {
  local files
  mapfile -t files < <(example_manifests)
  files=("${files[@]/#/--filename=}")
  install_snapshot_crds
  # Even a dry run needs the namespaces that they name.
  kubectl patch --local "${files[@]}" --type merge -p '{}' -o json |
    jq -s 'map(.metadata.namespace // empty) | unique[] | {apiVersion: "v1", kind: "Namespace", metadata: {name: .}}' |
    kubectl apply -f - >/dev/null
  kubectl apply --dry-run=server --validate=strict "${files[@]}" >/dev/null
}

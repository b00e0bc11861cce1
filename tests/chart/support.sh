# shellcheck shell=bash
# What the checks of tests/lab/chart-tests share.

CHART=$REPO/deploy/chart
# shellcheck disable=SC2034 # the checks use it
EVERYTHING=(--values "$REPO/tests/chart/everything.yaml")

render() { helm template cistern "$CHART" --namespace cistern-system --kube-version 1.34.0 "$@"; }

# objects [HELM OPTIONS...]: what the chart renders, as one JSON array.
objects() { render "$@" | kubectl patch --local -f - --type merge -p '{}' -o json | jq -s .; }

# holds FILTER: of the JSON on standard input.
holds() {
  local found
  found=$(jq -c '
    def object($kind; $name): first(.[] | select(.kind == $kind and .metadata.name == $name));
    def pod($role): first(.[] | select(.metadata.name == "cistern-" + $role) | .spec.template // empty);
    def container($role): pod($role).spec.containers[0];
    '"$1")
  [[ $found == true ]] || die "expected true, found '$found': $1"
}

# fails_with TEXT COMMAND...
fails_with() {
  local text=$1 output
  shift
  if output=$("$@" 2>&1); then die "it succeeded: $*"; fi
  [[ $output == *"$text"* ]] || die "expected '$text' from '$*', found: $output"
}

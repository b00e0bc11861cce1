# shellcheck shell=bash
# What the chart gives to Prometheus and Grafana.

# shellcheck disable=SC2016 # jq's variables
monitoring_finds_both_roles() {
  local scraped='. as $all | object("ServiceMonitor"; "cistern").spec as $monitor | [
    .[] | select(.kind == "Service" and .metadata.labels == $monitor.selector.matchLabels) | . as $service
    | .spec.ports[] | select(.name == $monitor.endpoints[0].port) | .targetPort as $port
    | $all[].spec.template | select(.metadata.labels // {} | contains($service.spec.selector))
    | .spec.containers[].ports[]? | select(.name == $port) | "\($service.metadata.name):\(.containerPort)"] | sort'
  objects | holds 'all(.metadata.name | IN("cistern", "cistern-dashboard") or endswith("-metrics") | not)'
  objects "${EVERYTHING[@]}" | holds "$scraped"' == ["cistern-controller-metrics:9808", "cistern-node-metrics:9910"]'
  objects "${EVERYTHING[@]}" --set node.metricsPort=0 | holds "$scraped"' == ["cistern-controller-metrics:9808"]'
  objects "${EVERYTHING[@]}" | holds 'object("ServiceMonitor"; "cistern").spec.endpoints[0].honorLabels'
}

alerts_fire_and_stay_quiet() {
  local alert
  objects "${EVERYTHING[@]}" | jq '.[] | select(.kind == "PrometheusRule").spec' >"$LAB/rules.json"
  cp "$REPO/tests/chart/alerts.yaml" "$LAB/"
  promtool test rules "$LAB/alerts.yaml"
  for alert in $(jq -r '.groups[].rules[].alert' "$LAB/rules.json"); do
    grep -q "alertname: $alert, exp_alerts: \[\]" "$LAB/alerts.yaml" || die "no test has $alert quiet"
    grep -q "alertname: $alert\$" "$LAB/alerts.yaml" || die "no test has $alert firing"
    grep -q "\`$alert\`" "$REPO/docs/monitoring.md" || die "the manual lacks $alert"
  done
}

each_alert_links_to_a_runbook() {
  local anchors
  anchors=$(sed -n 's/^## //p' "$REPO/docs/runbooks.md" | jq -Rnc '[inputs | ascii_downcase | gsub(" "; "-")]')
  objects "${EVERYTHING[@]}" --set monitoring.prometheusRule.runbookUrl=https://docs.example/runbooks |
    holds '[object("PrometheusRule"; "cistern").spec.groups[].rules[].annotations.runbook_url |
      IN("https://docs.example/runbooks#" + '"$anchors"'[])] | length > 0 and all'
}

the_dashboard_parses() {
  local metric
  objects "${EVERYTHING[@]}" | jq '.[].data["cistern.json"] // empty | fromjson |
    {groups: [{name: "dashboard", rules: [.panels[] | {record: "panel_\(.id)", expr: .targets[].expr}]}]}' >"$LAB/queries.json"
  holds '.groups[0].rules | length > 0' <"$LAB/queries.json"
  promtool check rules "$LAB/queries.json"
  # A misspelt metric parses too.
  grep -oE 'cistern_[a-z_]+' "$LAB/queries.json" | sed -E 's/_(bucket|count)$//' | while read -r metric; do
    grep -q "\`$metric\`" "$REPO/docs/monitoring.md" || die "the manual lacks $metric"
  done
}

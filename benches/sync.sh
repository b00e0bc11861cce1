# shellcheck shell=bash
# `cistern sync` beside rclone, on a bucket of small objects in SeaweedFS.

SYNC_OBJECTS=${SYNC_OBJECTS:-10000}
SYNC_ROUNDS=7

start_bucket() {
  mkdir "$LAB/objects"
  start_s3
  export RCLONE_CONFIG=/dev/null RCLONE_S3_PROVIDER=SeaweedFS RCLONE_S3_ENDPOINT=http://$CISTERN_S3 \
    RCLONE_S3_ACCESS_KEY_ID=me RCLONE_S3_SECRET_ACCESS_KEY=hunter2 RCLONE_LOG_LEVEL=ERROR
  echo "s3: {endpointUrl: '$RCLONE_S3_ENDPOINT', bucketName: bench, region: any, accessKey: me, secretKey: hunter2}" >"$LAB/source.yaml"
  local folder
  for folder in {1..100}; do
    mkdir "$LAB/objects/$folder"
    head -c $((SYNC_OBJECTS / 100))K /dev/urandom | split -b 1K -a 4 - "$LAB/objects/$folder/"
  done
  wait_for 120 SeaweedFS in_lab rclone mkdir :s3:bench --retries 1 --low-level-retries 1
  in_lab rclone copy "$LAB/objects" :s3:bench --transfers 16
}

sync_by_cistern() { in_lab "$1" sync --source "$LAB/source.yaml" --target "$LAB/copies/cistern" >/dev/null; }

# rclone at its best: as many transfers as Cistern makes, one listing, and no request for each object's time.
# Cistern flushes its tree before it publishes it, and rclone flushes nothing.
sync_by_rclone() {
  in_lab rclone sync :s3:bench "$LAB/copies/rclone" --transfers 16 --fast-list --use-server-modtime --s3-no-head-object --inplace
}

# seconds_for COMMAND...
seconds_for() {
  local start
  sync --file-system "$LAB"
  start=$EPOCHREALTIME
  "$@"
  jq -n "$EPOCHREALTIME - $start"
}

# time_syncs CISTERN
time_syncs() {
  local round work tool tools
  for ((round = 0; round < SYNC_ROUNDS; round++)); do
    rm -rf --one-file-system "$LAB/copies"
    if ((round % 2)); then tools=(rclone cistern); else tools=(cistern rclone); fi
    for work in "first sync" "sync with no change"; do
      for tool in "${tools[@]}"; do
        jq -nc --arg work "$work" "{\$work, $tool: $(seconds_for "sync_by_$tool" "$1")}"
      done | jq -sc add
    done
    diff -r "$LAB/objects" "$LAB/copies/cistern/..data/" >&2
    diff -r "$LAB/objects" "$LAB/copies/rclone" >&2
  done | jq -sr --arg count "$SYNC_OBJECTS" '
    def at($share): sort | .[length * $share | floor] * 100 | round / 100;
    group_by(.work)[] | map(.cistern / .rclone) as $ratios |
    "\(.[0].work), \($count) objects: \($ratios | at(0.5)) (\($ratios | at(0.25))-\($ratios | at(0.75)))" +
    "  \(map(.cistern) | at(0.5)) s against \(map(.rclone) | at(0.5)) s for rclone"'
  rm -r --one-file-system "$LAB"/{copies,objects}
}

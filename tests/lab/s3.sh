# shellcheck shell=bash
# An S3 server for the lab: SeaweedFS, with the bucket `backups`. It admits the access key `me` with the secret key `hunter2`.

CISTERN_S3=$(as_host "$HOST_IP"):8333
export CISTERN_S3

start_s3() {
  mkdir -p "$LAB/weed"
  jq -n '{identities: [{name: "me", credentials: [{accessKey: "me", secretKey: "hunter2"}], actions: ["Admin", "Read", "Write", "List"]}]}' \
    >"$LAB/s3.json"
  # Its parts talk through sockets in /tmp, whose names are the same in every lab.
  # shellcheck disable=SC2016 # for the inner shell
  daemon weed unshare --mount sh -c 'mount -t tmpfs tmp /tmp && exec weed server "$@"' sh \
    -dir="$LAB/weed" -ip="$HOST_IP" -ip.bind="$HOST_IP" -s3 -s3.config="$LAB/s3.json" -volume.max=0 \
    -master.volumeSizeLimitMB=1024 -master.raftHashicorp -master.electionTimeout=1s -volume.minFreeSpace=0
}

s3_put() {
  in_lab curl -sf --noproxy '*' --max-time 10 --aws-sigv4 aws:amz:us-east-1:s3 --user me:hunter2 \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -X PUT --data-binary "${2:-}" "http://$CISTERN_S3/$1"
}

takes_data() {
  s3_put backups || true
  s3_put backups/probe data
}

# SeaweedFS's parts reconnect to its master as they start. If the master logs the end of the old connection after the
# start of the new one, it sends empty messages from then on, which takes a core from the guests.
s3_spins() {
  awk '/ [+-] client / { last[$NF] = $(NF - 2) } END { for (part in last) print last[part] }' "$LAB/logs/weed.log" | grep -qx -- -
}

# Apart from start_s3, so that other things can start meanwhile.
await_s3() {
  wait_for 120 "the S3 server" takes_data
  if s3_spins; then
    end_daemon "$(<"$LAB/pids/weed")"
    start_s3
    wait_for 120 "the S3 server" takes_data
  fi
}

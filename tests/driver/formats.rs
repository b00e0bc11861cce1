//! The driver starts on what Cistern 0.1.0 left behind, in `tests/formats/v1`.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use serde_json::json;

use crate::support::{Backend, Driver, Volume, binary, csi, eventually, exists, sh};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1");
/// Where the samples' driver had its home.
const OLD_HOME: &str = "/tmp/cistern-37hdqs";

#[tokio::test]
async fn an_old_state_directory_and_pool_open_unchanged() {
    let mut driver = Driver::prepare(Backend::File, 256);
    let home = driver.home.clone();
    // The export is not there to be searched. `src/formats.rs` opens its note.
    sh(&format!(
        r#"cd {home}; cp -r {SAMPLES}/{{state,pool}} .; rm -r state/exports; sed -i 's|{OLD_HOME}|{home}|' state/*/*
           jq -r '"\(.status.allocation.size) pool/\(.spec.volumeId).img"' state/records/* | xargs -L1 truncate -s
           mkdir "$(jq -r 'select(.role == "staging").path' state/mounts/*)""#
    ));
    driver.wrap("fsfreeze", r#"echo "$@" >>$HOME/undone"#);
    driver.wrap("dmsetup", r#"echo "$@" >>$HOME/undone; echo 0 8 thin-pool 0 1/2 1/2 7"#);
    driver.run().await;
    eventually("the old notes acted on", async || sh(&format!("ls {home}/state/thin-maps")).is_empty()).await;
    let undone = sh(&format!("cat {home}/undone"));
    assert!(undone.contains("--unfreeze") && undone.contains("sample-pool-tpool 0 release_metadata_snap"), "{undone}");
    assert_eq!(sh(&format!("jq -r .role {home}/state/mounts/*")), "staging", "no pod has it any more");
    // A mount's note is named after its path, which has been changed, so the driver could not remove this one.
    sh(&format!("rm {home}/bin/* {home}/state/mounts/*"));

    // A repeated call finds the old volume by its name, and only the blank one may be formatted.
    let before = driver.stored();
    let blank = driver.create("blank", 16, driver.capability(&[])).await;
    let used = driver.create("used", 16, driver.capability(&[])).await;
    assert_eq!(driver.stored(), before);
    blank.mount(&driver).await;
    blank.unmount(&driver).await;
    assert!(used.stage(&driver).await.unwrap_err().message().contains("no sound ext4"));

    let listed = driver.controller().list_snapshots(csi::ListSnapshotsRequest::default()).await.unwrap().into_inner();
    let snapshots: Vec<_> = listed.entries.into_iter().filter_map(|entry| entry.snapshot).collect();
    let (grouped, single): (Vec<_>, Vec<_>) = snapshots.iter().partition(|found| !found.group_snapshot_id.is_empty());
    let group = csi::DeleteVolumeGroupSnapshotRequest {
        group_snapshot_id: grouped[0].group_snapshot_id.clone(),
        snapshot_ids: grouped.iter().map(|member| member.snapshot_id.clone()).collect(),
        ..Default::default()
    };
    driver.groups().delete_volume_group_snapshot(group).await.unwrap();
    driver.delete_snapshot(single[0]).await.unwrap();
    for entry in
        driver.controller().list_volumes(csi::ListVolumesRequest::default()).await.unwrap().into_inner().entries
    {
        Volume::new(&driver, entry.volume.unwrap(), driver.capability(&[])).delete(&driver).await.unwrap();
    }
    driver.assert_clean();
}

/// The manifest has a digest of its source, port included.
const BUCKET: &str = "127.0.0.1:19811";

/// Lists the sample's object `a` and a new one, and answers every download with `new`.
fn serve_bucket(listener: &TcpListener) {
    let object = |key| format!("<Contents><Key>{key}</Key><ETag>\"1\"</ETag><Size>4</Size></Contents>");
    let listing =
        format!("<ListBucketResult><IsTruncated>false</IsTruncated>{}{}</ListBucketResult>", object("a"), object("b"));
    for mut client in listener.incoming().flatten() {
        let head: String =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let body = if head.contains("list-type") { &listing } else { "new\n" };
        let headers = format!("Connection: close\r\nETag: \"1\"\r\nContent-Length: {}", body.len());
        write!(client, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}").unwrap();
    }
}

#[test]
fn a_sync_goes_on_from_an_old_tree() {
    let listener = TcpListener::bind(BUCKET).unwrap();
    std::thread::spawn(move || serve_bucket(&listener));
    let directory = tempfile::tempdir().unwrap();
    let (home, tree) = (directory.path().display(), "..tree-1e62ee78992958bb");
    let source = json!({"s3": {
        "endpointUrl": format!("http://{BUCKET}"), "bucketName": "models", "region": "any",
        "accessKey": "me", "secretKey": "sample",
    }});
    sh(&format!(
        "cd {home}; echo '{source}' >source; mkdir -p target/{{..cistern,{tree}}}; cd target
         echo old >{tree}/a; chmod 644 {tree}/a; touch -d @1798581003.022906982 {tree}/a
         ln -s {tree} ..data; ln -s ..data/a a
         cp {SAMPLES}/sync/objects1 ..cistern; cp {SAMPLES}/sync/manifest.json ..cistern/{tree}.json
         {} sync --source ../source --target .",
        binary("CISTERN_BIN")
    ));
    assert_eq!(sh(&format!("cat {home}/target/{{a,b}}")), "old\nnew", "an object that has not changed is kept");
    assert!(exists(format!("{home}/target/{tree}")));
}

//! The calls that the soak's tenants make. Each is tried again, as its real caller would try it.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::support::{
    Driver, Volume,
    api::{self, CLAIM, Request, VOLUME},
    cluster::{Claim, cistern},
    csi,
};

/// Longer than a dead process's lock on a backup counts.
pub const PATIENCE: Duration = Duration::from_mins(8);
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub async fn retry<T, E: Debug>(what: &str, mut call: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match timeout(PATIENCE, call()).await.unwrap_or_else(|_| panic!("{what} hangs")) {
            Ok(value) => return value,
            Err(error) => assert!(started.elapsed() < PATIENCE, "{what} keeps failing: {error:?}"),
        }
        sleep(Duration::from_millis(150).max(started.elapsed() / 10)).await;
    }
}

pub async fn get(kind: &str, name: &str) -> Value {
    retry(kind, async || api::request(kind, Request::Get(name.into())).await).await.unwrap_or_default()
}

pub async fn delete(kind: &str, name: &str) {
    retry(kind, async || api::request(kind, Request::Delete(name.into())).await).await;
}

/// Runs an operation's command, which must succeed whatever is killed meanwhile. Gives its output.
pub async fn command(args: String) -> String {
    let run = tokio::task::spawn_blocking({
        let args = format!("{args} --yes");
        move || cistern(&args)
    });
    let (succeeded, output) = timeout(PATIENCE, run).await.unwrap_or_else(|_| panic!("{args} hangs")).unwrap();
    assert!(succeeded, "{args}: {output}");
    output
}

pub async fn create_claim(name: &str, node: &Driver, is_block: bool) -> Claim {
    let mut claim = Claim::manifest(name);
    claim["metadata"]["annotations"] = json!({SELECTED_NODE: node.name});
    claim["spec"]["volumeMode"] = json!(if is_block { "Block" } else { "Filesystem" });
    let made = retry("making a claim", async || match api::request(CLAIM, Request::Create(claim.clone())).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(Some(get(CLAIM, name).await)),
        outcome => outcome,
    });
    Claim::from(&made.await.unwrap())
}

pub async fn bound_volume(claim: &Claim, node: &Driver) -> csi::Volume {
    retry("binding", async || {
        let found = get(CLAIM, &claim.name).await;
        if found["metadata"]["annotations"][SELECTED_NODE].is_null() {
            let again = json!({"metadata": {"annotations": {SELECTED_NODE: node.name}}});
            let _ = api::request(CLAIM, Request::Patch(claim.name.clone(), again)).await;
        }
        if found["status"]["phase"] == "Bound" { Ok(()) } else { Err(found) }
    })
    .await;
    let handle = &get(VOLUME, &claim.volume_name).await["spec"]["csi"]["volumeHandle"];
    csi::Volume { volume_id: handle.as_str().unwrap().into(), ..Default::default() }
}

pub async fn mount(node: &Driver, volume: &Volume) {
    retry("staging", async || volume.stage(node).await).await;
    retry("publishing", async || volume.publish(node, false).await).await;
}

pub async fn unmount(node: &Driver, volume: &Volume) {
    retry("unpublishing", async || volume.unpublish(node).await).await;
    retry("unstaging", async || volume.unstage(node).await).await;
}

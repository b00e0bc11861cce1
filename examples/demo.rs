//! The main job on one machine: starts `cistern standalone` and takes a volume through its life over gRPC.
//! Run it with `make demo`.

use std::{
    fs,
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use csi::{
    controller_client::ControllerClient,
    node_client::NodeClient,
    volume_capability::{AccessMode, AccessType, MountVolume, access_mode::Mode},
};
use nix::{sys::signal, unistd::Pid};
use tonic::transport::{Channel, Endpoint};

#[allow(clippy::all, clippy::pedantic, dead_code)]
mod csi {
    tonic::include_proto!("csi.v1");
}

const GREETING: &str = "written through Cistern";

#[tokio::main]
async fn main() -> Result<()> {
    let binary = std::env::args().nth(1).context("usage: demo PATH-TO-CISTERN")?;
    ensure!(nix::unistd::geteuid().is_root(), "mounting needs root; run `make demo`");
    let home = tempfile::Builder::new().prefix("cistern-demo-").tempdir()?;
    let endpoint = format!("unix://{}/csi.sock", home.path().display());

    println!("1. start    cistern standalone --endpoint {endpoint}");
    let mut driver = Command::new(binary)
        .args(["standalone", "--node-id", "demo", "--endpoint", &endpoint, "--state-dir"])
        .arg(home.path())
        .env("RUST_LOG", "warn")
        .spawn()?;
    let outcome = async { tour(connect(&endpoint, &mut driver).await?, home.path()).await }.await;
    if driver.try_wait()?.is_none() {
        signal::kill(Pid::from_raw(driver.id().try_into()?), signal::SIGTERM)?;
        driver.wait()?;
    }
    // After a failure something may still be mounted there.
    outcome.with_context(|| format!("the demo failed; its files are in {}", home.keep().display()))
}

async fn connect(endpoint: &str, driver: &mut Child) -> Result<Channel> {
    for _ in 0..600 {
        if let Ok(channel) = Endpoint::try_from(endpoint.to_owned())?.connect().await {
            return Ok(channel);
        }
        ensure!(driver.try_wait()?.is_none(), "the driver exited");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("the driver did not open its socket")
}

async fn tour(channel: Channel, home: &Path) -> Result<()> {
    let (mut controller, mut node) = (ControllerClient::new(channel.clone()), NodeClient::new(channel));
    let (staging, target) = (home.join("staging").display().to_string(), home.join("pod").display().to_string());
    let capability = csi::VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
    };

    let create = csi::CreateVolumeRequest {
        name: "demo".into(),
        capacity_range: Some(csi::CapacityRange { required_bytes: 64 << 20, limit_bytes: 0 }),
        volume_capabilities: vec![capability.clone()],
        ..Default::default()
    };
    let volume = controller.create_volume(create).await?.into_inner().volume.context("no volume in the reply")?;
    let volume_id = volume.volume_id;
    let image = home.join(format!("pool/{volume_id}.img"));
    ensure!(image.exists(), "the volume has no file");
    println!("2. create   {volume_id}, {} MiB in the file pool", volume.capacity_bytes >> 20);

    let stage = csi::NodeStageVolumeRequest {
        volume_id: volume_id.clone(),
        staging_target_path: staging.clone(),
        volume_capability: Some(capability.clone()),
        ..Default::default()
    };
    let publish = csi::NodePublishVolumeRequest {
        volume_id: volume_id.clone(),
        staging_target_path: staging.clone(),
        target_path: target.clone(),
        volume_capability: Some(capability),
        ..Default::default()
    };
    let unpublish = csi::NodeUnpublishVolumeRequest { volume_id: volume_id.clone(), target_path: target.clone() };
    let unstage = csi::NodeUnstageVolumeRequest { volume_id: volume_id.clone(), staging_target_path: staging };
    let file = Path::new(&target).join("greeting");

    node.node_stage_volume(stage.clone()).await?;
    node.node_publish_volume(publish.clone()).await?;
    println!("3. mount    formatted as ext4 and published at {target}");
    fs::write(&file, GREETING)?;
    println!("4. write    {GREETING:?}");

    node.node_unpublish_volume(unpublish.clone()).await?;
    node.node_unstage_volume(unstage.clone()).await?;
    ensure!(!file.exists(), "the file is still there after the unmount");
    node.node_stage_volume(stage).await?;
    node.node_publish_volume(publish).await?;
    println!("5. remount  unmounted, detached and mounted again");
    let read = fs::read_to_string(&file)?;
    ensure!(read == GREETING, "read {read:?} back");
    println!("6. read     {read:?}");

    node.node_unpublish_volume(unpublish).await?;
    node.node_unstage_volume(unstage).await?;
    controller.delete_volume(csi::DeleteVolumeRequest { volume_id, ..Default::default() }).await?;
    ensure!(!image.exists(), "the volume's file is still there");
    println!("7. delete   its file is gone from the pool");
    Ok(())
}

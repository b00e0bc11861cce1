//! Kills the process after each durable step of each operation. The call is then either retried or abandoned.

mod backups;
mod encryption;

use std::fs;

use tonic::Status;

use crate::support::{
    Backend, Driver, Volume,
    api::{self, VOLUME},
    block,
    cluster::{Claim, Cluster, prepare_controller, prepare_node},
    csi, eventually, exists, filesystem,
};

async fn start(backend: Backend) -> Driver {
    let mut driver = Driver::prepare(backend, 1024).with_crash_points();
    driver.run().await;
    driver
}

/// Runs `call` once for each of its steps and each way to go on. `check` learns whether the call went through, and
/// must undo `set_up`.
async fn at_every_step<S>(
    driver: &mut Driver,
    operation: &str,
    set_up: impl AsyncFn(&Driver) -> S,
    call: impl AsyncFn(&Driver, &S) -> Result<(), Status>,
    check: impl AsyncFn(&Driver, S, bool),
) {
    let before = driver.belongings();
    for (step, retried) in (1..).flat_map(|step| [(step, true), (step, false)]) {
        let scene = set_up(driver).await;
        driver.arm(step);
        let outcome = call(driver, &scene).await;
        let place = driver.disarm();
        if let Some(place) = &place {
            println!("{operation}: killed {place}, step {step}, retried: {retried}");
            driver.exit_status().await;
            driver.run().await;
            if retried {
                eventually("the retry succeed", async || call(driver, &scene).await.is_ok()).await;
            }
        } else {
            outcome.unwrap();
        }
        check(driver, scene, retried || place.is_none()).await;
        assert_eq!(driver.belongings(), before);
        if place.is_none() {
            assert!(step > 1, "{operation} has no crash point; is this a release build?");
            return println!("crash points: {:?} {operation} {}", driver.backend, step - 1);
        }
    }
}

/// Deletes whatever has a record but `kept`, as the leak guard would.
async fn delete_all_but(driver: &Driver, kept: &[&str]) {
    for file in fs::read_dir(driver.path("state/records")).unwrap().map(|entry| entry.unwrap().path()) {
        let record =
            fs::read_to_string(file).ok().and_then(|text| text.parse::<serde_json::Value>().ok()).unwrap_or_default();
        if let Some(id) = record["spec"]["volumeId"].as_str().filter(|id| !kept.contains(id)) {
            let made = csi::Volume { volume_id: id.into(), ..Default::default() };
            let snapshot = csi::Snapshot { snapshot_id: id.into(), ..Default::default() };
            let volume = Volume::new(driver, made, filesystem("", &[]));
            eventually("the deletion", async || {
                volume.delete(driver).await.and(driver.delete_snapshot(&snapshot).await).is_ok()
            })
            .await;
        }
    }
}

async fn small_volume(driver: &Driver, name: &str) -> Result<Volume, Status> {
    driver.try_create(driver.request(name, 16, driver.capability(&[]))).await
}

async fn with_canary(driver: &Driver, volume: Volume) -> Volume {
    volume.mount(driver).await;
    volume.write_canary(1).unwrap();
    volume
}

async fn create(backend: Backend) {
    let call = async |driver: &Driver, (): &()| small_volume(driver, "data").await.map(drop);
    let check = async |driver: &Driver, (), done| {
        if done {
            with_canary(driver, small_volume(driver, "data").await.unwrap()).await.unmount(driver).await;
        }
        delete_all_but(driver, &[]).await;
    };
    at_every_step(&mut start(backend).await, "create", async |_| (), call, check).await;
}

async fn delete(backend: Backend) {
    let set_up = async |driver: &Driver| {
        let volume = with_canary(driver, small_volume(driver, "data").await.unwrap()).await;
        // kubelet has forgotten to unstage it, which gives the deletion the most to do.
        volume.unpublish(driver).await.unwrap();
        volume
    };
    let call = async |driver: &Driver, volume: &Volume| volume.delete(driver).await;
    // Its first step is the record of its intent, so even an abandoned deletion finishes.
    let check = async |driver: &Driver, _, _| {
        eventually("no record", async || fs::read_dir(driver.path("state/records")).unwrap().next().is_none()).await;
    };
    at_every_step(&mut start(backend).await, "delete", set_up, call, check).await;
}

async fn snapshot(backend: Backend) {
    let mut driver = start(backend).await;
    let source = with_canary(&driver, small_volume(&driver, "source").await.unwrap()).await;
    let call = async |driver: &Driver, (): &()| {
        while !source.cut(driver, "snapshot").await?.ready_to_use {}
        Ok(())
    };
    let check = async |driver: &Driver, (), done| {
        // It would hang if the source were still frozen.
        source.write_canary(2).unwrap();
        if done {
            let snapshot = source.snapshot(driver, "snapshot").await;
            driver.restore(&snapshot, "restored", 16, &source).await.unwrap().assert_intact(driver).await;
        }
        delete_all_but(driver, &[&source.id]).await;
        source.write_canary(1).unwrap();
    };
    at_every_step(&mut driver, "snapshot", async |_| (), call, check).await;
}

async fn restore(backend: Backend) {
    let mut driver = start(backend).await;
    let source = with_canary(&driver, small_volume(&driver, "source").await.unwrap()).await;
    let snapshot = source.snapshot(&driver, "snapshot").await;
    source.discard(&driver).await;
    let call = async |driver: &Driver, (): &()| driver.restore(&snapshot, "restored", 16, &source).await.map(drop);
    let check = async |driver: &Driver, (), done| {
        if done {
            driver.restore(&snapshot, "restored", 16, &source).await.unwrap().assert_intact(driver).await;
        }
        delete_all_but(driver, &[&snapshot.snapshot_id]).await;
    };
    at_every_step(&mut driver, "restore", async |_| (), call, check).await;
}

async fn expand(backend: Backend) {
    expand_on(start(backend).await).await;
}

async fn expand_on(mut driver: Driver) {
    let backend = driver.backend;
    let capability = if backend.is_nfs() { driver.capability(&[]) } else { filesystem("xfs", &[]) };
    let volume = with_canary(&driver, driver.create("data", 300, capability).await).await;
    let mib = std::cell::Cell::new(300);
    let set_up = async |driver: &Driver| {
        mib.set(mib.get() + 16);
        volume.total(driver).await
    };
    let call = async |driver: &Driver, _: &i64| {
        volume.expand(driver, mib.get()).await?;
        volume.expand_on_node(driver, mib.get()).await.map(drop)
    };
    let check = async |driver: &Driver, before: i64, done| {
        volume.assert_canary(1);
        if done {
            assert!(backend.is_nfs() || volume.total(driver).await >= before + (15 << 20));
        } else {
            // The next round must start from a volume at rest.
            volume.grow(driver, mib.get()).await;
        }
    };
    at_every_step(&mut driver, "expand", set_up, call, check).await;
}

async fn stage(backend: Backend) {
    stage_on(start(backend).await).await;
}

async fn stage_on(mut driver: Driver) {
    let set_up = async |driver: &Driver| small_volume(driver, "data").await.unwrap();
    let call = async |driver: &Driver, volume: &Volume| volume.stage(driver).await;
    let check = async |driver: &Driver, volume: Volume, done| {
        if done {
            volume.publish(driver, false).await.unwrap();
            volume.write_canary(1).unwrap();
            volume.unmount(driver).await;
            volume.assert_intact(driver).await;
        } else {
            volume.unstage(driver).await.unwrap();
            assert!(!driver.belongings().iter().any(|left| left.contains("staging") || left.contains("/mounts/")));
        }
        volume.delete(driver).await.unwrap();
    };
    at_every_step(&mut driver, "stage", set_up, call, check).await;
}

async fn publish(backend: Backend) {
    let mut driver = start(backend).await;
    let reader = with_canary(&driver, small_volume(&driver, "data").await.unwrap()).await.for_pod("reader");
    let call = async |driver: &Driver, (): &()| reader.publish(driver, true).await;
    let check = async |driver: &Driver, (), done| {
        if done {
            reader.assert_canary(1);
            reader.write_canary(2).unwrap_err();
        }
        reader.unpublish(driver).await.unwrap();
        assert!(!exists(&reader.target));
    };
    at_every_step(&mut driver, "publish", async |_| (), call, check).await;
}

/// A block volume has steps of its own in each operation: it is zeroed, and a reader gets a second device.
async fn raw_block(backend: Backend) {
    let made = std::cell::RefCell::new(None);
    let call = async |driver: &Driver, (): &()| {
        let known = made.borrow().clone();
        let volume: Volume = match known {
            Some(volume) => volume,
            None => driver.try_create(driver.request("raw", 4, block())).await?,
        };
        made.replace(Some(volume.clone()));
        volume.stage(driver).await?;
        volume.publish(driver, true).await?;
        volume.expand(driver, 8).await.map(drop)
    };
    let check = async |driver: &Driver, (), done: bool| {
        if let Some(volume) = made.take() {
            assert!(!done || fs::read(&volume.target).unwrap() == vec![0; 8 << 20]);
            volume.unmount(driver).await;
        }
        delete_all_but(driver, &[]).await;
    };
    at_every_step(&mut start(backend).await, "raw block", async |_| (), call, check).await;
}

/// Declares one test for each operation, on one back end.
macro_rules! operations {
    ($backend:ident, $needs:literal: $($operation:ident),*) => {
        $(
            #[tokio::test]
            #[ignore = $needs]
            async fn $operation() {
                crate::slow::crashes::$operation(crate::support::Backend::$backend).await;
            }
        )*
    };
}

mod file {
    operations!(File, "slow: make reliability": create);

    mod long {
        operations!(File, "slow: make reliability-long": delete, snapshot, restore, expand, stage, publish, raw_block);
    }
}

macro_rules! in_guest {
    ($module:ident, $backend:ident $(, $more:ident)?) => {
        mod $module {
            operations!($backend, "needs the guest: make crash-points":
                create, delete, snapshot, restore, expand, stage, publish $(, $more)?
            );
        }
    };
}

mod guest {
    in_guest!(thick, Thick, raw_block);
    in_guest!(thin, Thin, raw_block);
    in_guest!(nfs, Nfs4);
}

/// A claim's whole life, with the claim deleted, or else the calls repeated, after the kill.
#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn controller_and_agent_in_a_cluster() {
    let mut cluster = Cluster::of(prepare_node().with_crash_points(), prepare_controller().with_crash_points()).await;
    for role in ["controller", "node"] {
        for (step, retried) in (1..).flat_map(|step| [(step, true), (step, false)]) {
            let claim = Claim::create(&format!("{role}-{step}-{retried}"));
            let victim = if role == "node" { &cluster.node } else { &cluster.controller };
            victim.arm(step);
            tokio::select! {
                () = live_out(&cluster, &claim) => {}
                () = eventually("the kill", async || victim.place_of_death().is_some()) => {}
            }
            let Some(place) = victim.disarm() else {
                assert!(step > 1);
                println!("crash points: {role} in a cluster {}", step - 1);
                break;
            };
            println!("{role}: killed {place}, step {step}, retried: {retried}");
            let has_pv = api::get(VOLUME, &claim.volume_name).is_some();
            if !retried && !has_pv {
                claim.delete();
            }
            let victim = if role == "node" { &mut cluster.node } else { &mut cluster.controller };
            victim.exit_status().await;
            victim.run().await;
            if retried || has_pv {
                live_out(&cluster, &claim).await;
            }
            claim.await_gone().await;
            cluster.await_nothing_left().await;
        }
    }
}

/// Does what the provisioner, the binder and the user would, from wherever the claim stands.
async fn live_out(cluster: &Cluster, claim: &Claim) {
    while api::get(VOLUME, &claim.volume_name).is_none() && claim.object().is_some() {
        if let Ok(volume) = cluster.provision(claim).await {
            claim.take(&volume).await;
        }
    }
    let Some(saved) = api::get(VOLUME, &claim.volume_name) else { return };
    claim.delete();
    claim.await_gone().await;
    let made =
        csi::Volume { volume_id: saved["spec"]["csi"]["volumeHandle"].as_str().unwrap().into(), ..Default::default() };
    let volume = Volume::new(&cluster.node, made, filesystem("", &[]));
    eventually("the deletion", async || volume.delete(&cluster.controller).await.is_ok()).await;
    api::delete(VOLUME, &claim.volume_name);
}

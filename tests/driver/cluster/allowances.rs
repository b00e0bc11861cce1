//! An allowance counts all that a namespace causes to be stored.

use futures::future::join_all;
use serde_json::json;
use tonic::Code;

use crate::support::{
    MIB, api, assert_refused,
    cluster::{Claim, Cluster, prepare_controller, prepare_node},
    eventually, examples,
};

const QUOTA: &str = "kube-public/ResourceQuota";
const OVER: &str = "has an allowance of";

async fn await_report(allowance_mib: i64, stored_mib: i64) {
    eventually("the namespace's report", async || {
        let spec = &api::get("kube-public/VolumeReport", "cistern").unwrap_or_default()["spec"];
        spec["allowance"] == allowance_mib * MIB && spec["stored"] == stored_mib * MIB
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn claims_that_race_through_two_controllers_stay_within_it_and_nothing_is_removed_for_it() {
    let [first, mut second] = [(); 2].map(|()| {
        let mut controller = prepare_controller();
        controller.args.push("--default-allowance=50Mi".into());
        controller
    });
    let cluster = Cluster::of(prepare_node(), first).await;
    second.run().await;
    let claims = ["a", "b", "c", "d", "e", "f"].map(|name| Claim::annotated("kube-public", name, ""));
    let calls = claims.iter().zip([&cluster.controller, &second].into_iter().cycle());
    let calls = calls.map(|(claim, controller)| controller.try_create(Cluster::request(&cluster.node, claim, 16)));
    let (made, refused): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().partition(Result::is_ok);
    assert_eq!(made.len(), 3, "{refused:?}");
    for outcome in refused {
        assert_refused(outcome, Code::ResourceExhausted, OVER);
    }
    let volume = made[0].as_ref().unwrap();
    assert_refused(volume.expand(&second, 20).await, Code::ResourceExhausted, OVER);
    assert_refused(volume.cut(&second, "more").await, Code::ResourceExhausted, OVER);
    assert!(cluster.provision(&Claim::create("of-another")).await.is_ok());

    let [mut quota] = examples::objects(examples::ALLOWANCE, &[("500Gi", "100Mi")]);
    quota["metadata"]["namespace"].take();
    let name = api::name_of(&api::create(QUOTA, quota)).to_owned();
    await_report(100, 48).await;
    volume.expand(&cluster.controller, 20).await.unwrap();
    let reserving = Claim::annotated("kube-public", "reserving", "snapshotReserve=75");
    assert_refused(cluster.provision(&reserving).await, Code::ResourceExhausted, OVER);

    api::patch(QUOTA, &name, json!({"spec": {"hard": {"cistern.dev/storage": "1Mi"}}}));
    await_report(1, 52).await;
    assert_eq!(api::list("LogicalVolume").len(), 4);
    volume.expand(&cluster.controller, 20).await.expect("a repeated call adds nothing");
    volume.delete(&cluster.controller).await.unwrap();
    await_report(1, 32).await;
}

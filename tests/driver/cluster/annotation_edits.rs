//! Edits of a bound claim's annotations.

use serde_json::json;

use crate::support::{
    api,
    cluster::{Claim, Cluster},
    eventually,
};

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_policy_changes_within_what_the_class_allows_and_an_edit_from_before_the_upgrade_does_not() {
    let mut cluster = Cluster::start().await;
    let parameters = json!({"growAt": "90", "allowedAnnotations": "growAt, fileSystem, exportPolicy"});
    api::create(
        "StorageClass",
        json!({"metadata": {"name": "strict"}, "provisioner": "csi.cistern.dev", "parameters": parameters}),
    );
    let mut manifest = Claim::manifest("db");
    manifest["spec"]["storageClassName"] = "strict".into();
    let claim = Claim::from(&api::create(api::CLAIM, manifest));
    let volume = cluster.provision_with(&claim, 16, &[("growAt", "90")]).await.unwrap();
    claim.take(&volume).await;
    let settings = || volume.record().unwrap()["spec"]["settings"].take();
    let at_first = settings();

    for (key, value, words) in [
        ("growLimit", "1Gi", "allowedAnnotations"),
        ("fileSystem", "xfs", "only when a volume is made"),
        ("exportPolicy", "narrow", "ReadWriteMany"),
        ("growAt", "soon", "not a percent"),
    ] {
        claim.annotate(key, value);
        claim.await_event(words).await;
    }
    assert_eq!(settings(), at_first);
    claim.annotate("growAt", "70");
    claim.await_event("growAt is now 70").await;
    assert_eq!(settings()["growAt"], 70);
    claim.patch(json!({"metadata": {"annotations": null}}));
    eventually("the class's value again", async || settings() == at_first).await;

    // The last release noted no annotations, and did not act on this edit.
    cluster.controller.kill().await;
    let (kind, name) = volume.record_key();
    api::patch(kind, name, json!({"spec": {"annotations": null}}));
    claim.annotate("growAt", "50");
    cluster.controller.run().await;
    eventually("the annotations noted", async || !volume.record().unwrap()["spec"]["annotations"].is_null()).await;
    assert_eq!(settings(), at_first);
    claim.annotate("growAt", "60");
    eventually("the later edit", async || settings()["growAt"] == 60).await;
}

//! NFS snapshots and clones of volumes that are being written to.

mod guest {
    use std::{fs, time::Duration};

    use tonic::Code;

    use crate::support::{Backend, Driver, assert_refused, csi, eventually, map, sh};

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn what_a_pod_changes_after_it_was_copied_is_copied_again() {
        let driver = Driver::start(Backend::Nfs4).await;
        let (source, share) = (driver.volume("source").await, driver.share());
        source.mount(&driver).await;
        // Files are copied before the directories beside them.
        sh(&format!("cd {share}/source; mkdir later; touch later/{{1..60}} removed; echo old >first"));
        let has_first = || {
            let workshops = fs::read_dir(&share).unwrap().flatten().filter_map(|entry| fs::read_dir(entry.path()).ok());
            workshops
                .flatten()
                .flatten()
                .any(|tree| fs::read(tree.path().join("first")).is_ok_and(|text| text == b"old\n"))
        };
        let change = async {
            while !has_first() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            // Through the pod's mount. The server sees one client, and tells the agent's mounts nothing.
            fs::write(source.file("first"), "new\n").unwrap();
            fs::rename(source.file("removed"), source.file("added")).unwrap();
        };
        let both = async { tokio::join!(source.snapshot(&driver, "snapshot"), change) };
        tokio::time::timeout(Duration::from_mins(3), both).await.expect("the copy ended before the change");
        sh(&format!("diff -r {share}/source {share}/snapshot-* >&2"));
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn a_volume_that_never_holds_still_is_copied_only_if_the_class_allows_it() {
        let driver = Driver::start(Backend::Nfs3).await;
        let source = driver.volume("source").await;
        let busy = format!(
            "while [[ -e {0} ]]; do echo >>{1}/source/log; read -t 0.05 <> <(:); done",
            driver.path("busy"),
            driver.share()
        );
        fs::write(driver.path("busy"), "").unwrap();
        let mut busy = std::process::Command::new("bash").args(["-c", &busy]).spawn().unwrap();

        let refused = async {
            let cut = async || source.cut(&driver, "strict").await;
            eventually("the copy end", async || cut().await.map_or(true, |snapshot| snapshot.ready_to_use)).await;
            assert_refused(cut().await, Code::FailedPrecondition, "never held still");
        };
        let allowed = async {
            let parameters = map(&[("allowInconsistentCopy", "true")]);
            let (name, source_volume_id) = ("lenient".into(), source.id.clone());
            let request = csi::CreateSnapshotRequest { name, source_volume_id, parameters, ..Default::default() };
            let cut =
                async || driver.controller().create_snapshot(request.clone()).await.unwrap().into_inner().snapshot;
            eventually("a ready snapshot", async || cut().await.unwrap().ready_to_use).await;

            let mut clone = driver.request("clone", 32, source.capability.clone());
            clone.parameters.extend(request.parameters.clone());
            let from = csi::volume_content_source::VolumeSource { volume_id: source.id.clone() };
            let from = csi::volume_content_source::Type::Volume(from);
            clone.volume_content_source = Some(csi::VolumeContentSource { r#type: Some(from) });
            eventually("the clone", async || driver.try_create(clone.clone()).await.is_ok()).await;
        };
        tokio::join!(refused, allowed);
        fs::remove_file(driver.path("busy")).unwrap();
        busy.wait().unwrap();
        assert_eq!(
            sh(&format!("cd {}; ls -d snapshot-*/log clone/log | wc -l; ls -A | grep -c copy || true", driver.share())),
            "2\n0"
        );
    }
}

//! Damaged labels, and storage that is gone.

use std::fs;

use tonic::Code;

use super::{HARMS, Harm, assert_others_go_on};
use crate::support::{Backend, Driver, Volume, assert_refused, eventually, exists, sh};

async fn used_volume(driver: &Driver, name: &str) -> Volume {
    let volume = driver.volume(name).await;
    volume.mount(driver).await;
    volume.write_canary(1).unwrap();
    volume.unmount(driver).await;
    volume
}

#[tokio::test]
async fn a_file_pools_label_is_mended_unless_it_is_newer_and_stops_nothing_else() {
    let driver = Driver::start(Backend::File).await;
    for harm in HARMS {
        let volume = used_volume(&driver, "data").await;
        let (label, image) =
            (driver.path(&format!("pool/{}.json", volume.id)), driver.path(&format!("pool/{}.img", volume.id)));
        let sound = fs::read_to_string(&label).unwrap();
        harm.befall(&label);
        if harm == Harm::Newer {
            assert!(driver.list("volumes").contains(&format!("{label} is unreadable: its format is version 9")));
            assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, &label);
            assert_refused(volume.delete(&driver).await, Code::Unavailable, &label);
            assert_others_go_on(&driver).await;
            assert!(exists(&image) && fs::read(&label).unwrap() == harm.of(&sound));
            Harm::Empty.befall(&label);
            eventually("the deletion", async || volume.delete(&driver).await.is_ok()).await;
            continue;
        }
        volume.assert_intact(&driver).await;
        assert_others_go_on(&driver).await;
        assert!(driver.list("pools").contains(&format!("written anew, since {label} is unreadable")), "{harm:?}");
        let timeless = |text: &str| text.split(',').filter(|field| !field.contains("madeAt")).collect::<String>();
        assert_eq!(timeless(&fs::read_to_string(&label).unwrap()), timeless(&sound));
        harm.befall(&label);
        volume.delete(&driver).await.unwrap();
    }
    driver.assert_clean();
}

#[tokio::test]
async fn a_volume_whose_image_is_removed_is_unhealthy_and_can_be_deleted() {
    let driver = Driver::start(Backend::File).await;
    let (idle, mounted) = (driver.volume("idle").await, driver.volume("mounted").await);
    mounted.mount(&driver).await;
    mounted.await_health(&driver, None).await;
    sh(&format!("rm {}/*.img", driver.path("pool")));
    let condition = mounted.stats(&driver).await.unwrap().volume_condition.unwrap();
    assert!(condition.abnormal && condition.message.contains("its image has been removed"), "{condition:?}");
    assert!(driver.list("volumes").contains(&format!("the storage of {} is gone", idle.id)));
    assert_others_go_on(&driver).await;
    mounted.discard(&driver).await;
    idle.delete(&driver).await.unwrap();
    driver.assert_clean();
}

mod guest {
    use super::*;

    async fn tags_are_mended(backend: Backend) {
        let driver = Driver::start(backend).await;
        let (volume, lost) = (used_volume(&driver, "data").await, driver.volume("lost").await);
        let (lv, installation) = (format!("{}/{}", driver.name, volume.id), "cistern1/installation=default");
        // Replaces the tags by what `edit` makes of them, one a line.
        let retag = |edit: &str| {
            sh(&format!(
                "old=$(lvs --noheadings -o lv_tags {lv} | xargs | tr , '\\n')
                lvchange -qq $(sed 's/^./--deltag &/' <<<\"$old\") {lv}
                new=$({edit} <<<\"$old\" | sed 's/^./--addtag &/'); [[ -z $new ]] || lvchange -qq $new {lv}"
            ))
        };
        let has_label = || sh(&format!("lvs --noheadings -o lv_tags {lv}")).contains("cistern1/content=ext4");
        for edit in ["grep installation", "sed s/content=.*/content=x9+z/"] {
            retag(edit);
            assert!(
                driver.list("pools").contains(&format!("written anew, since logical volume {lv} has damaged tags"))
            );
            assert!(has_label(), "{edit}");
        }
        for (edit, words) in [("sed s/cistern1/cistern2/", "has tags of version 2"), ("sed d", "has no label")] {
            retag(edit);
            assert!(driver.list("volumes").contains(&format!("{lv} {words}")) && !has_label(), "{edit}");
        }
        sh(&format!("lvremove -qqy {}/{}; lvchange -qq --addtag {installation} {lv}", driver.name, lost.id));
        assert!(driver.list("volumes").contains(&format!("the storage of {} is gone", lost.id)) && has_label());
        volume.assert_intact(&driver).await;
        for volume in [volume, lost] {
            volume.delete(&driver).await.unwrap();
        }
        driver.assert_clean();
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thin_volumes_tags_are_mended_only_if_they_name_this_installation() {
        tags_are_mended(Backend::Thin).await;
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn a_label_on_an_export_is_mended_unless_it_is_newer_and_stops_nothing_else() {
        let mut driver = Driver::prepare(Backend::Nfs4, 0);
        driver.args.push("--orphan-grace=8s".into());
        driver.run().await;
        let mut harmed = Vec::new();
        for harm in HARMS {
            let volume = driver.volume(&format!("{harm:?}")).await;
            harmed.push((harm, sh(&format!("grep -l {} {}/.cistern/*.json", volume.id, driver.share())), volume));
        }
        let lost = driver.volume("lost").await;
        driver.kill().await;
        for (harm, label, _) in &harmed {
            harm.befall(label);
        }
        fs::remove_dir(format!("{}/lost", driver.share())).unwrap();
        driver.run().await;
        let reported = |listing: String| {
            listing.contains(&format!("the directory of {}", lost.id))
                && harmed.iter().all(|(_, label, _)| listing.contains(label))
        };
        eventually("all of it reported", async || reported(driver.list("pools"))).await;
        assert_others_go_on(&driver).await;
        for (harm, label, volume) in &harmed {
            assert_eq!(fs::read_to_string(label).unwrap().contains(r#""version":1"#), *harm != Harm::Newer);
            if *harm == Harm::Newer {
                assert_refused(volume.delete(&driver).await, Code::Unavailable, label);
                assert!(exists(format!("{}/Newer", driver.share())));
                Harm::Empty.befall(label);
            }
            eventually("the deletion", async || volume.delete(&driver).await.is_ok()).await;
        }
        lost.delete(&driver).await.unwrap();
        driver.assert_clean();
    }

    mod long {
        #[tokio::test]
        #[ignore = "needs LVM: make storage-long"]
        async fn a_thick_volumes_tags_are_mended_only_if_they_name_this_installation() {
            super::tags_are_mended(super::Backend::Thick).await;
        }
    }
}

//! The calls for snapshots, copies, growth, limits and health.

use tonic::Status;

use super::{
    Driver, MIB, Volume,
    csi::{
        self,
        volume_content_source::{SnapshotSource, Type, VolumeSource},
    },
    eventually, map,
};

impl Driver {
    pub async fn restore(
        &self,
        snapshot: &csi::Snapshot,
        name: &str,
        mib: i64,
        like: &Volume,
    ) -> Result<Volume, Status> {
        self.copy(Type::Snapshot(SnapshotSource { snapshot_id: snapshot.snapshot_id.clone() }), name, mib, like).await
    }

    pub async fn clone_of(&self, source: &Volume, name: &str, mib: i64) -> Result<Volume, Status> {
        self.copy(Type::Volume(VolumeSource { volume_id: source.id.clone() }), name, mib, source).await
    }

    async fn copy(&self, source: Type, name: &str, mib: i64, like: &Volume) -> Result<Volume, Status> {
        let source = Some(csi::VolumeContentSource { r#type: Some(source) });
        let request = csi::CreateVolumeRequest {
            volume_content_source: source.clone(),
            ..self.request(name, mib, like.capability.clone())
        };
        self.try_create(request).await.inspect(|copy| assert_eq!(copy.made.content_source, source))
    }

    pub async fn delete_snapshot(&self, snapshot: &csi::Snapshot) -> Result<(), Status> {
        let request = csi::DeleteSnapshotRequest { snapshot_id: snapshot.snapshot_id.clone(), ..Default::default() };
        self.controller().delete_snapshot(request).await.map(drop)
    }

    pub async fn group_snapshot(&self, name: &str, volumes: &[&Volume]) -> Result<csi::VolumeGroupSnapshot, Status> {
        let source_volume_ids = volumes.iter().map(|volume| volume.id.clone()).collect();
        let request =
            csi::CreateVolumeGroupSnapshotRequest { name: name.into(), source_volume_ids, ..Default::default() };
        Ok(self.groups().create_volume_group_snapshot(request).await?.into_inner().group_snapshot.unwrap())
    }

    pub fn groups(&self) -> csi::group_controller_client::GroupControllerClient<tonic::transport::Channel> {
        csi::group_controller_client::GroupControllerClient::new(self.channel())
    }
}

impl Volume {
    /// Returns once it is cut, which may be before it is ready.
    pub async fn cut(&self, driver: &Driver, name: &str) -> Result<csi::Snapshot, Status> {
        let request =
            csi::CreateSnapshotRequest { name: name.into(), source_volume_id: self.id.clone(), ..Default::default() };
        Ok(driver.controller().create_snapshot(request).await?.into_inner().snapshot.unwrap())
    }

    pub async fn snapshot(&self, driver: &Driver, name: &str) -> csi::Snapshot {
        eventually("a ready snapshot", async || self.cut(driver, name).await.unwrap().ready_to_use).await;
        self.cut(driver, name).await.unwrap()
    }

    pub async fn expand(&self, driver: &Driver, mib: i64) -> Result<csi::ControllerExpandVolumeResponse, Status> {
        let request = csi::ControllerExpandVolumeRequest {
            volume_id: self.id.clone(),
            capacity_range: Some(range(mib)),
            ..Default::default()
        };
        driver.controller().controller_expand_volume(request).await.map(tonic::Response::into_inner)
    }

    /// Both halves of an expansion, the first one twice, as when its reply is lost.
    pub async fn grow(&self, driver: &Driver, mib: i64) {
        for _ in 0..2 {
            let reply = self.expand(driver, mib).await.unwrap();
            assert_eq!((reply.capacity_bytes, reply.node_expansion_required), (mib * MIB, !driver.backend.is_nfs()));
        }
        assert_eq!(self.expand_on_node(driver, mib).await.unwrap(), mib * MIB);
    }

    pub async fn expand_on_node(&self, driver: &Driver, mib: i64) -> Result<i64, Status> {
        let (volume_id, volume_path) = (self.id.clone(), self.target.clone());
        let request = csi::NodeExpandVolumeRequest {
            volume_id,
            volume_path,
            capacity_range: Some(range(mib)),
            ..Default::default()
        };
        Ok(driver.node().node_expand_volume(request).await?.into_inner().capacity_bytes)
    }

    pub async fn total(&self, driver: &Driver) -> i64 {
        self.stats(driver).await.unwrap().usage[0].total
    }

    pub async fn modify(&self, driver: &Driver, limits: &[(&str, &str)]) -> Result<(), Status> {
        let request = csi::ControllerModifyVolumeRequest {
            volume_id: self.id.clone(),
            mutable_parameters: map(limits),
            ..Default::default()
        };
        driver.controller().controller_modify_volume(request).await.map(drop)
    }

    /// Waits until node and controller both give a fault with these words, or with `None` both give none.
    pub async fn await_health(&self, driver: &Driver, fault: Option<&str>) {
        let says = |condition: Option<csi::VolumeCondition>| {
            condition.is_some_and(|found| {
                found.abnormal == fault.is_some() && found.message.contains(fault.unwrap_or_default())
            })
        };
        eventually(&format!("the node say {fault:?}"), async || {
            says(self.stats(driver).await.unwrap().volume_condition)
        })
        .await;
        eventually(&format!("the controller say {fault:?}"), async || {
            let reply = driver
                .controller()
                .controller_get_volume(csi::ControllerGetVolumeRequest { volume_id: self.id.clone() })
                .await;
            says(reply.unwrap().into_inner().status.unwrap().volume_condition)
        })
        .await;
    }
}

impl csi::Snapshot {
    pub fn as_source(&self) -> csi::VolumeContentSource {
        csi::VolumeContentSource {
            r#type: Some(Type::Snapshot(SnapshotSource { snapshot_id: self.snapshot_id.clone() })),
        }
    }
}

fn range(mib: i64) -> csi::CapacityRange {
    csi::CapacityRange { required_bytes: mib * MIB, limit_bytes: 0 }
}

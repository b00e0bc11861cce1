//! The snapshot of a volume's state from before its revert. It becomes a VolumeSnapshot only once the revert no longer
//! needs it, so that nobody can delete it earlier.

use kube::{
    ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::json;

use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{context::Context, wait::unless_there},
        provision::snapshot::snapshot_as,
    },
    kube::{
        api::{call, write},
        claims::Claims,
        crds::operations::RevertMember,
        object::dynamic_api,
        snapshots::{snapshot_content_resource, snapshot_resource},
    },
    model::{DRIVER_NAME, capability::Content, record::Record},
};

/// The name that `--to` finds all the snapshots of one revert by.
pub const SET_LABEL: &str = "cistern.dev/undo";
/// The claim that the snapshot was taken of.
pub const CLAIM_ANNOTATION: &str = "cistern.dev/claim";

pub(super) struct Undo<'a> {
    pub cx: &'a Context,
    pub member: &'a RevertMember,
    /// The value of `SET_LABEL`.
    pub set: &'a str,
}

impl Undo<'_> {
    pub async fn take(&self) -> Result<()> {
        // A quota that would refuse the VolumeSnapshot must do so before anything is overwritten.
        let rehearsal = PostParams { dry_run: true, ..PostParams::default() };
        let api = dynamic_api(&self.cx.client, &snapshot_resource(), Some(&self.member.claim.namespace));
        let rehearsed = call("create VolumeSnapshot", self.name(), api.create(&rehearsal, &self.snapshot())).await;
        rehearsed.map_err(|error| ControllerError::Refused(error.to_string()))?;
        snapshot_as(&self.cx.provisioner, &self.member.undo, &self.name(), &self.member.volume).await
    }

    pub async fn discard(&self) -> Result<()> {
        Ok(self.cx.store().amend_if_there(&self.member.undo, &Record::doom).await?)
    }

    /// Gives the snapshot to the claim's namespace, or discards it if the claim has gone.
    pub async fn publish(&self) -> Result<()> {
        let (client, RevertMember { claim, undo, .. }) = (&self.cx.client, self.member);
        let Some(record) = self.cx.store().find(undo).await? else { return Ok(()) };
        if Claims::new(client.clone()).get(claim).await?.is_none() {
            return self.discard().await;
        }
        let spec = json!({
            "driver": DRIVER_NAME,
            "deletionPolicy": "Delete",
            "source": {"snapshotHandle": undo},
            "sourceVolumeMode": if record.placement.storage.content() == Some(Content::Block) { "Block" } else { "Filesystem" },
            "volumeSnapshotRef": {"namespace": claim.namespace, "name": self.name()},
        });
        let (resource, params) = (snapshot_content_resource(), PostParams::default());
        let content = DynamicObject::new(&undo.to_string(), &resource).data(json!({"spec": spec}));
        unless_there(
            write("create the content of", undo, dynamic_api(client, &resource, None).create(&params, &content)).await,
        )?;
        let api = dynamic_api(client, &snapshot_resource(), Some(&claim.namespace));
        unless_there(write("create VolumeSnapshot", self.name(), api.create(&params, &self.snapshot())).await)
    }

    fn snapshot(&self) -> DynamicObject {
        let spec = json!({"source": {"volumeSnapshotContentName": self.member.undo}});
        let mut snapshot = DynamicObject::new(&self.name(), &snapshot_resource()).data(json!({"spec": spec}));
        snapshot.labels_mut().insert(SET_LABEL.into(), self.set.into());
        snapshot.annotations_mut().insert(CLAIM_ANNOTATION.into(), self.member.claim.name.clone());
        snapshot
    }

    fn name(&self) -> String {
        let claim = &self.member.claim.name;
        format!("{}-{}", claim[..claim.floor_char_boundary(200)].trim_end_matches(['.', '-']), self.set)
    }
}

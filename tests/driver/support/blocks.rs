//! A published block volume's bytes, and what the driver says about them.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use futures::TryStreamExt;
use tonic::Status;

use super::{
    Driver, Volume,
    csi::{self, snapshot_metadata_client::SnapshotMetadataClient},
};

impl Volume {
    /// Writes noise that depends on `seed`, over a range in KiB.
    pub fn scribble(&self, kib: Range<usize>, seed: u64) {
        let mut noise = vec![0; kib.len() << 10];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        let device = File::options().write(true).open(&self.target).unwrap();
        device.write_all_at(&noise, (kib.start << 10) as u64).and_then(|()| device.sync_all()).unwrap();
    }

    pub fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.target).unwrap()
    }

    /// Mounts it for as long as it takes to read it.
    pub async fn bytes_on(&self, node: &Driver) -> Vec<u8> {
        self.mount(node).await;
        let bytes = self.bytes();
        self.unmount(node).await;
        bytes
    }
}

impl Driver {
    /// The ranges in each message: those that are allocated, or with a base those that differ from it.
    pub async fn ranges(
        &self,
        base: Option<&str>,
        snapshot: &str,
        starting_offset: i64,
        max_results: i32,
    ) -> Result<Vec<Vec<Range<usize>>>, Status> {
        let (mut client, snapshot_id) = (SnapshotMetadataClient::new(self.channel()), snapshot.into());
        let ranges = |kind: i32, size: i64, blocks: Vec<csi::BlockMetadata>| {
            assert!(kind == csi::BlockMetadataType::VariableLength as i32 && size > 0);
            let at = |offset: i64| usize::try_from(offset).unwrap();
            blocks.iter().map(|block| at(block.byte_offset)..at(block.byte_offset + block.size_bytes)).collect()
        };
        let Some(base) = base else {
            let request =
                csi::GetMetadataAllocatedRequest { snapshot_id, starting_offset, max_results, ..Default::default() };
            let replies = client.get_metadata_allocated(request).await?.into_inner();
            let found =
                replies.map_ok(|it| ranges(it.block_metadata_type, it.volume_capacity_bytes, it.block_metadata));
            return found.try_collect().await;
        };
        let request = csi::GetMetadataDeltaRequest {
            base_snapshot_id: base.into(),
            target_snapshot_id: snapshot_id,
            starting_offset,
            max_results,
            ..Default::default()
        };
        let replies = client.get_metadata_delta(request).await?.into_inner();
        replies
            .map_ok(|it| ranges(it.block_metadata_type, it.volume_capacity_bytes, it.block_metadata))
            .try_collect()
            .await
    }
}

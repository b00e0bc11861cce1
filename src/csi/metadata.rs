//! The SnapshotMetadata service.

use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Request, codegen::BoxStream};

use super::{
    reply::{Reply, reply, status},
    request,
    wire::{self, snapshot_metadata_server::SnapshotMetadata},
};
use crate::{
    controller::changed_blocks::{ChangeTracker, Changes},
    model::{
        error::{ModelError, Result},
        size::Bytes,
    },
};

const KIND: i32 = wire::BlockMetadataType::VariableLength as i32;

pub struct MetadataService(pub ChangeTracker);

#[tonic::async_trait]
impl SnapshotMetadata for MetadataService {
    async fn get_metadata_allocated(
        &self,
        call: Request<wire::GetMetadataAllocatedRequest>,
    ) -> Reply<BoxStream<wire::GetMetadataAllocatedResponse>> {
        let call = call.get_ref();
        reply("GetMetadataAllocated", &call.snapshot_id, async {
            let (snapshot, batch_size) =
                (request::id("snapshot_id", &call.snapshot_id)?, parse_max_results(call.max_results)?);
            let changes = self.0.changes(None, &snapshot, call.starting_offset).await?;
            Ok(messages(changes, batch_size, |volume_capacity_bytes, block_metadata| {
                wire::GetMetadataAllocatedResponse { block_metadata_type: KIND, volume_capacity_bytes, block_metadata }
            }))
        })
        .await
    }

    async fn get_metadata_delta(
        &self,
        call: Request<wire::GetMetadataDeltaRequest>,
    ) -> Reply<BoxStream<wire::GetMetadataDeltaResponse>> {
        let call = call.get_ref();
        reply("GetMetadataDelta", &call.target_snapshot_id, async {
            let base = request::id("base_snapshot_id", &call.base_snapshot_id)?;
            let (target, batch_size) =
                (request::id("target_snapshot_id", &call.target_snapshot_id)?, parse_max_results(call.max_results)?);
            let changes = self.0.changes(Some(&base), &target, call.starting_offset).await?;
            Ok(messages(changes, batch_size, |volume_capacity_bytes, block_metadata| wire::GetMetadataDeltaResponse {
                block_metadata_type: KIND,
                volume_capacity_bytes,
                block_metadata,
            }))
        })
        .await
    }
}

fn parse_max_results(max_results: i32) -> Result<usize> {
    match usize::try_from(max_results) {
        Ok(0) => Ok(usize::MAX),
        limit => limit.map_err(|_| ModelError::invalid("max_results", "it is negative")),
    }
}

/// Streams the ranges in messages of at most `batch_size`. With no ranges there is still one message, since that is
/// where a caller learns the size.
fn messages<T: Send + 'static>(
    changes: Changes,
    batch_size: usize,
    wrap: fn(i64, Vec<wire::BlockMetadata>) -> T,
) -> BoxStream<T> {
    let size = changes.size.signed();
    let batches = stream::unfold((changes.ranges.fuse(), true), async |(mut ranges, is_first)| {
        Some((ranges.next().await.or(is_first.then_some(Ok(Vec::new())))?, (ranges, false)))
    });
    let split = batches.map_err(|error| status(&error.into())).map_ok(move |ranges| {
        let blocks = ranges.iter().map(|range| wire::BlockMetadata {
            byte_offset: Bytes(range.offset).signed(),
            size_bytes: Bytes(range.length).signed(),
        });
        let mut parts: Vec<Vec<_>> = blocks.collect::<Vec<_>>().chunks(batch_size).map(Vec::from).collect();
        parts.resize_with(parts.len().max(1), Vec::new);
        stream::iter(parts).map(move |part| Ok(wrap(size, part)))
    });
    split.try_flatten().boxed()
}

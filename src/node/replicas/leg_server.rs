//! Makes this node's leg serve the link that the record names, and no other. The caller holds the volume's lock.

use std::sync::Arc;

use super::{host::ReplicaHost, records::ReplicaRecords};
use crate::{
    host::device::Device,
    model::{
        record::{Record, legs},
        replication::{
            membership::{Leg, LegState},
            reports::Serving,
        },
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::usage::{close_mark, note_local_use, permit_format},
    },
    storage::{
        replica::{bitmap::Bitmap, leg::LocalLeg},
        stack::DeviceStack,
    },
    work::tasks::blocking,
};

pub struct LegServer {
    pub cx: Arc<NodeContext>,
    pub records: Arc<ReplicaRecords>,
    pub host: Arc<ReplicaHost>,
}

impl LegServer {
    /// Returns the record as it is afterwards. An array of an earlier term must be gone from this node.
    pub async fn serve(&self, record: Record) -> Result<Record> {
        let (id, node) = (record.id().clone(), &self.cx.name);
        let Some(leg) = record.members().and_then(|members| members.leg(node)).cloned() else { return Ok(record) };
        let (local, kept) = (LocalLeg(id.clone()), leg.link.clone());
        blocking(move || if kept.is_some() { local.fence(kept.as_deref()) } else { local.close().map(drop) }).await?;

        let report = record.status.report_of(node);
        let is_made = legs::is_ready(&record, &leg) && leg.state != LegState::Leaving;
        let size = legs::storage_on(&record, node).allocation.map(|allocation| allocation.size);
        let formatted = record.members().is_some_and(|members| members.formatted);
        let is_served = |serving: &Serving| Some(serving.size) >= size && !(formatted && serving.unformatted);
        let serving = match &leg.link {
            Some(_) if legs::serving(&record, &leg).is_some_and(is_served) => return Ok(record),
            Some(link) if is_made => Some(self.open(&record, &leg, link).await?),
            _ if report.serving.is_some() => None,
            _ if is_made && !report.prepared && !record.is_doomed() => {
                self.prepare(&record, &leg).await.map(|_| None)?
            }
            _ => return Ok(record),
        };
        let prepared = report.prepared || serving.is_some() || report.serving.is_none();
        let confirm = |record: &mut Record| {
            if record.members().is_some_and(|members| members.leg(node) == Some(&leg)) {
                let report = &mut record.status.leg_mut(node).report;
                (report.prepared, report.serving) = (prepared, serving.clone());
            }
            Ok(())
        };
        self.records.amend(&id, confirm).await
    }

    async fn open(&self, record: &Record, leg: &Leg, link: &str) -> Result<Serving> {
        self.host.ensure_ready().await?;
        let (cx, view, address) = (&self.cx, legs::view(record.clone(), &leg.node), self.host.settings.address);
        let (stack, metadata) = self.prepare(record, leg).await?;
        if record.members().is_some_and(|members| members.formatted) {
            close_mark(&cx.marks, record.id()).await?;
        }
        let unformatted = permit_format(&cx.marks, &*cx.pools.of(&view)?.storage, &view, &stack).await?.is_some();
        if !unformatted {
            note_local_use(&cx.marks, &cx.pools, &view).await?;
        }
        let primary = record.members().and_then(|members| members.primary.as_ref());
        let remote = primary.filter(|primary| primary.node != cx.name).map(|primary| primary.address);
        if let Some(primary) = remote.filter(|_| legs::serving(record, leg).is_none()) {
            self.host.admit(primary).await?;
        }
        let (local, link) = (LocalLeg(record.id().clone()), link.to_owned());
        blocking(move || {
            let (size, device) = (Bytes(stack.raw().size()?), local.open(&metadata, stack.raw())?);
            if remote.is_some() {
                local.export(&link, &device, address)?;
            }
            Ok(Serving { link, address, size, unformatted })
        })
        .await
    }

    /// Returns the leg's own LV, and its metadata with a bitmap that can be trusted.
    async fn prepare(&self, record: &Record, leg: &Leg) -> Result<(DeviceStack, Device)> {
        let (id, pool) = (record.id(), self.cx.pools.of(&legs::view(record.clone(), &leg.node))?);
        let stack = DeviceStack::open(&*pool.storage, id).await?;
        let (metadata, was_prepared) =
            (pool.storage.attach_leg_metadata(id).await?, record.status.report_of(&leg.node).prepared);
        // Such a leg has been overruled, or the record had given it up: no bitmap says how it differs from the others.
        let is_stranger =
            !was_prepared && !leg.is_current() && self.cx.marks.peek(id).await?.is_none_or(|mark| mark.staged);
        let local = LocalLeg(id.clone());
        blocking(move || {
            let (size, is_prepared) = (stack.raw().size()?, local.is_prepared(&metadata)?);
            if is_stranger || was_prepared && !is_prepared {
                local.close()?;
                local.prepare(&metadata, &Bitmap::dirty(size))?;
            } else if !is_prepared {
                local.prepare(&metadata, &Bitmap::clean(size))?;
            }
            Ok::<_, NodeError>((stack, metadata))
        })
        .await
    }
}

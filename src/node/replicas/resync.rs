//! Keeps a primary's array in step with the record: lets legs join, admits them once they are in sync, drops those that
//! have been cut, grows, and scrubs. The caller holds the volume's lock.

use std::sync::Arc;

use super::{
    layout::{connect, needs_gap, plan, size_of},
    leg_server::LegServer,
};
use crate::{
    host::{
        error::{HostError, IoContext},
        extents::Extents,
    },
    model::{
        error::ModelError,
        id::{VolumeId, random_token},
        record::{Record, legs},
        replication::{
            membership::{Leg, LegState, Membership},
            reports::{Activity, LegReport},
        },
    },
    node::error::{NodeError, Result},
    storage::{
        lvm::thin_metadata::ThinMetadata,
        replica::{
            array::{Array, Health, Member, Top, is_recovered},
            bitmap::Bitmap,
            gate::{Gate, Standing},
        },
    },
    work::{clock, queue::Requeue, tasks::blocking},
};

pub struct Resyncer {
    pub legs: Arc<LegServer>,
    pub thin: Arc<ThinMetadata>,
}

/// The array as the kernel has it.
struct Running {
    size: u64,
    /// `None` if an assembly was cut short.
    health: Option<Health>,
    /// The links of its legs.
    links: Vec<String>,
    /// The links of the legs that are not current, and whose resync has ended.
    recovered: Vec<String>,
}

impl Running {
    /// Blocks.
    fn read(id: VolumeId, members: &Membership) -> Result<Self, HostError> {
        let array = Array(id);
        let top = array.top()?;
        let health = array.health()?.filter(|_| matches!(top, Top::Live { .. }));
        let (mut links, mut recovered) = (Vec::new(), Vec::new());
        for gate in Gate::all(&array.0)? {
            if health.is_none() || !gate.is_member()? {
                continue;
            }
            let may_be_done = health.as_ref().is_some_and(|health| health.is_idle)
                && members.linked_by(&gate.link).is_some_and(Leg::is_behind);
            if may_be_done && gate.standing()? == Standing::Passing && is_recovered(&gate)? {
                recovered.push(gate.link.clone());
            }
            links.push(gate.link);
        }
        Ok(Self { size: top.size().unwrap_or_default(), health, links, recovered })
    }

    fn has(&self, leg: &Leg) -> bool {
        leg.link.as_ref().is_some_and(|link| self.links.contains(link))
    }

    /// Whether the current legs are known to be equal. No leg joins before they are.
    fn is_clean(&self, members: &Membership) -> bool {
        self.health.as_ref().is_some_and(|health| health.is_idle || health.is_scrubbing)
            || members.legs.iter().any(|leg| leg.is_behind() && self.has(leg))
    }
}

impl Resyncer {
    /// Returns whether to look again although nothing changes.
    pub async fn tend(&self, record: Record) -> Result<Requeue> {
        let (id, members) = (record.id().clone(), record.members().cloned().unwrap_or_default());
        let volume = id.clone();
        let running = blocking(move || Running::read(volume, &members)).await?;
        let follow = |record: &mut Record| follow(record, &running, clock::now());
        let mut record = if record.with(follow) == record { record } else { self.amend(&id, follow).await? };
        if !running.recovered.is_empty() {
            tracing::info!(volume = %id, "a leg is in sync, and current");
        }
        match self.legs.serve(record.clone()).await {
            Ok(served) => record = served,
            Err(error) => tracing::warn!(volume = %id, "its leg on this node cannot be used: {error}"),
        }
        if !self.legs.records.is_primary(&record) || self.reassemble(&record, &running).await? {
            return Ok(Requeue::WithBackoff);
        }
        let is_idle = running.health.as_ref().is_some_and(|health| health.is_idle);
        if is_idle && record.replication().is_some_and(|replication| replication.needs_scrub) {
            let array = Array(id.clone());
            blocking(move || array.scrub()).await?;
            self.amend(&id, |record| record.status.array.get_or_insert_default().activity = Some(Activity::Scrub))
                .await?;
        }
        let is_due = |leg: &Leg| leg.is_behind() && !record.status.report_of(&leg.node).is_down;
        let has_work = !is_idle || record.members().is_some_and(|members| members.legs.iter().any(is_due));
        Ok(if has_work { Requeue::WithBackoff } else { Requeue::No })
    }

    /// Replaces the array if it is not the one that the record calls for, and returns whether it has.
    async fn reassemble(&self, record: &Record, running: &Running) -> Result<bool> {
        let (id, members) = (record.id(), record.members().cloned().unwrap_or_default());
        let size = size_of(record).max(running.size);
        let joiners = joiners(record, running, size);
        let wanted: Vec<&Leg> = members.current().chain(&joiners).collect();
        let has_gap = running.health.as_ref().map(|health| health.has_gap);
        let has_them = wanted.len() == running.links.len() && wanted.iter().all(|leg| running.has(leg));
        if has_them && size == running.size && has_gap == Some(needs_gap(&members, wanted.len())) {
            return Ok(false);
        }
        let mut joining = Vec::new();
        for leg in &joiners {
            match self.reach(record, leg, size, running.has(leg)).await {
                Ok(member) => joining.push(member),
                Err(error) => return self.turn_away(id, leg, &error).await.map(|()| true),
            }
        }
        let mut layout = plan(&self.legs, record, size, joining).await?;
        layout.is_unclean = !running.is_clean(&members);
        if joiners.iter().any(|leg| leg.state == LegState::Blank) {
            layout.seed = self.regions_in_use(record, size).await?;
        }
        let begin = |record: &mut Record| {
            record.status.array.get_or_insert_default().activity = (!joiners.is_empty()).then_some(Activity::Resync);
            for leg in &joiners {
                record.status.leg_mut(&leg.node).report.half_synced = true;
            }
        };
        if record.with(begin) != *record {
            self.amend(id, begin).await?;
        }
        let array = Array(id.clone());
        let marked = blocking(move || array.assemble(layout)).await?;
        let joining: Vec<&str> = joiners.iter().map(|leg| leg.node.as_str()).collect();
        tracing::info!(volume = %id, legs = wanted.len(), ?joining, %marked, "assembled its array anew");
        Ok(true)
    }

    async fn reach(&self, record: &Record, leg: &Leg, size: u64, is_member: bool) -> Result<Member> {
        let member = connect(&self.legs, record, leg, size).await?;
        if is_member {
            return Ok(member);
        }
        blocking(move || {
            member.gate.build(&member.device, size)?;
            let top = Array(member.gate.volume.clone()).top_device();
            match (member.gate.sector_size()?, top.map(|top| top.sector_size()).transpose()?) {
                (theirs, Some(ours)) if theirs > ours => {
                    let problem = format!("it has sectors of {theirs} bytes, and the volume of {ours}");
                    Err(ModelError::invalid("its pool", problem).into())
                }
                _ => Ok(member),
            }
        })
        .await
    }

    /// Cuts the link of a leg that cannot join, which gets a new one after a pause.
    async fn turn_away(&self, id: &VolumeId, leg: &Leg, why: &NodeError) -> Result<()> {
        tracing::warn!(volume = %id, node = leg.node, "a leg cannot join: {why}");
        let link = leg.link.clone().unwrap_or_default();
        let cut = |record: &mut Record| {
            record.edit_replication(|replication| replication.members.cut(&link));
            record.status.leg_mut(&leg.node).report.note_cut(clock::now());
        };
        self.amend(id, cut).await?;
        let gate = Gate { volume: id.clone(), link };
        Ok(blocking(move || if gate.is_member()? { Ok(()) } else { gate.remove() }).await?)
    }

    /// What a new leg, which reads as zeros, needs. Only a thin leg on this node can tell that it is less than everything.
    async fn regions_in_use(&self, record: &Record, size: u64) -> Result<Bitmap> {
        let (cx, mut extents) = (&self.legs.cx, None);
        if record.members().is_some_and(|members| members.is_current(&cx.name)) {
            let pool = cx.pools.of(&legs::view(record.clone(), &cx.name))?;
            extents = self.thin.extents(&pool.storage.attach(record.id()).await?, None).await?;
        }
        blocking(move || {
            let mut bitmap = Bitmap::clean(size);
            let mark = |extent| {
                bitmap.mark(extent);
                Ok(())
            };
            extents.unwrap_or(Extents::All).walk(0..size, mark).doing("find the blocks in use")?;
            Ok(bitmap)
        })
        .await
    }

    async fn amend(&self, id: &VolumeId, change: impl Fn(&mut Record) + Sync) -> Result<Record> {
        self.legs.records.amend_as_primary(id, change).await
    }
}

/// The legs that are not current and belong in the array.
fn joiners(record: &Record, running: &Running, size: u64) -> Vec<Leg> {
    let Some(members) = record.members() else { return Vec::new() };
    let takes_more = running.is_clean(members) || members.current().count() == 1;
    // What is written while a new leg's needs are looked up stays in the bitmap only if the array has a gap.
    let has_gap = running.health.as_ref().is_some_and(|health| health.has_gap);
    let belongs = |leg: &&Leg| {
        let is_fit = leg.is_behind() && legs::serving(record, leg).is_some_and(|serving| serving.size.0 >= size);
        is_fit && (running.has(leg) || takes_more && (leg.state == LegState::Stale || has_gap))
    };
    members.legs.iter().filter(belongs).cloned().collect()
}

/// Writes into the record what the array has done, and invites the legs that are due.
fn follow(record: &mut Record, running: &Running, now: i64) {
    let Some(members) = record.members().cloned() else { return };
    for leg in &members.legs {
        let report = record.status.report_of(&leg.node);
        let is_due = legs::is_ready(record, leg) && !report.is_down && report.has_rested(now);
        let is_recovered = leg.link.as_ref().is_some_and(|link| running.recovered.contains(link));
        record.edit_replication(|replication| match &leg.link {
            None if is_due => replication.members.invite(&leg.node, random_token()),
            Some(link) if running.has(leg) => {
                replication.members.note_seeded(link);
                if is_recovered {
                    replication.members.admit(link);
                }
            }
            _ => {}
        });
        if is_recovered {
            record.status.leg_mut(&leg.node).report = LegReport { half_synced: false, cuts: 0, cut_at: None, ..report };
        }
    }
    let Some(health) = &running.health else { return };
    let report = record.status.array.get_or_insert_default();
    let activity = if health.is_scrubbing { Activity::Scrub } else { Activity::Resync };
    let was = std::mem::replace(&mut report.activity, (!health.is_idle).then_some(activity));
    report.percent = if health.is_idle { 0 } else { health.percent };
    if was == Some(Activity::Scrub) && health.is_idle && running.links.iter().all(|it| members.linked_by(it).is_some())
    {
        (report.scrubbed_at, report.differences) = (Some(now), health.differences);
        record.edit_replication(|replication| replication.needs_scrub = false);
    }
}

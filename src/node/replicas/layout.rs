//! Works out the array that a record calls for, and reaches its legs.

use super::leg_server::LegServer;
use crate::{
    host::error::HostError,
    model::{
        error::ModelError,
        record::{Record, legs},
        replication::membership::{Leg, LegState, Membership},
    },
    node::error::{NodeError, Result},
    storage::replica::{
        array::{Layout, Member},
        bitmap::Bitmap,
        gate::Gate,
        leg::LocalLeg,
    },
    work::tasks::blocking,
};

/// The size that all current legs have confirmed.
pub fn size_of(record: &Record) -> u64 {
    let current = record.members().into_iter().flat_map(Membership::current);
    current.filter_map(|leg| legs::serving(record, leg)).map(|serving| serving.size.0).min().unwrap_or_default()
}

/// Whether an array of `count` legs needs an empty slot. md wants two slots at least.
pub fn needs_gap(members: &Membership, count: usize) -> bool {
    count < members.legs.iter().filter(|leg| leg.state != LegState::Leaving).count().max(2)
}

/// Connects to a leg that has confirmed its link.
pub async fn connect(server: &LegServer, record: &Record, leg: &Leg, size: u64) -> Result<Member> {
    let serving = legs::serving(record, leg).ok_or_else(|| ModelError::Waiting(format!("node {}", leg.node)))?;
    if leg.node != server.cx.name {
        let gate = Gate { volume: record.id().clone(), link: serving.link.clone() };
        let (to, from) = (serving.address, server.host.settings.address.ip());
        blocking(move || gate.connect(to, from)).await?;
    }
    member(server, record, leg, size).await
}

/// The first array of a term has only the current legs, which a crash may have left unequal.
pub async fn plan_first(server: &LegServer, record: &Record) -> Result<Layout> {
    plan(server, record, size_of(record), Vec::new()).await
}

/// The layout with the current legs, which must be connected, and with `joining`.
pub async fn plan(server: &LegServer, record: &Record, size: u64, joining: Vec<Member>) -> Result<Layout> {
    let (members, mut current) = (record.members().cloned().unwrap_or_default(), Vec::new());
    for leg in members.current() {
        current.push(member(server, record, leg, size).await?);
    }
    current.sort_by_key(|member| !member.is_local);
    Ok(Layout {
        size,
        has_gap: needs_gap(&members, current.len() + joining.len()),
        current,
        joining,
        is_unclean: true,
        seed: Bitmap::clean(size),
        resync_rate: server.host.settings.resync_rate,
    })
}

/// A link that has broken while idle has had no I/O to fail, so its gate is shut here, for the guard to see.
async fn member(server: &LegServer, record: &Record, leg: &Leg, size: u64) -> Result<Member> {
    let gate = Gate { volume: record.id().clone(), link: leg.link.clone().unwrap_or_default() };
    let (node, is_local) = (leg.node.clone(), leg.node == server.cx.name);
    blocking(move || {
        let device = if is_local { LocalLeg(gate.volume.clone()).number()? } else { gate.remote_device(size)? };
        let Some(device) = device else {
            gate.shut()?;
            return Err(NodeError::from(HostError::unreadable(
                format!("the leg on node {node}"),
                "its link has broken",
            )));
        };
        Ok(Member { gate, device, is_local })
    })
    .await
}

//! Works out which volumes a revert would roll back, and whether it can. Only reads.

use std::time::Duration;

use chrono::DateTime;
use kube::{Client, ResourceExt, api::DynamicObject};

use super::{
    undo::{CLAIM_ANNOTATION, SET_LABEL},
    volume::check_revertible,
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{
            journal::Journal,
            workload::{check_stoppable, pods_of, refuse, volume_of},
        },
        provision::query::{get_local_snapshot, get_volume},
    },
    kube::{
        api::{handle_of, list_all},
        claims::bound_claim,
        crds::operations::{FORMAT_VERSION, Revert, RevertMember, RevertSpec, RevertStep},
        object::{Object, dynamic_api},
        pods,
        snapshots::{HOW_TO_INSTALL, handle_in, has_snapshot_api, snapshot_content_resource, snapshot_resource},
    },
    model::{
        backup::id::BackupId,
        claim::ClaimName,
        error::ModelError,
        id::{VolumeId, random_token},
        intake::new_snapshot_id,
        names::is_plain_name,
        record::Record,
    },
    store::Store,
    work::clock,
};

pub struct RevertRequest {
    pub namespace: String,
    /// If absent, the claims that the snapshots were taken of.
    pub claim: Option<String>,
    /// A VolumeSnapshot, a VolumeGroupSnapshot, or the snapshots that an earlier revert took.
    pub to: String,
    pub stop_pods: bool,
    pub timeout: Duration,
}

pub struct RevertPlan {
    pub journal: Journal<Revert>,
    /// A line for each claim.
    pub summary: Vec<String>,
    /// The pods that must restart.
    pub pods: Vec<String>,
}

pub async fn plan_revert(client: &Client, store: &dyn Store, request: &RevertRequest) -> Result<RevertPlan> {
    let snapshots = snapshots_named(client, request).await?;
    let (mut members, mut summary): (Vec<RevertMember>, _) = (Vec::new(), Vec::new());
    for object in &snapshots {
        let snapshot = record_of(client, store, object).await?;
        let source = snapshot.identity.source.as_ref().and_then(|source| store.cache().find(source));
        let taken_of = taken_of(object).or_else(|| Some(source?.identity.claim.clone()?.name));
        let named = request.claim.clone().filter(|_| object.name_any() == request.to).or(taken_of.clone());
        let name = named.ok_or_else(|| unusable(object, "it does not say whose it is; name the claim"))?;
        let name = ClaimName { namespace: request.namespace.clone(), name };
        let bound = volume_of(client, &name).await?;
        let id = handle_of(&bound).and_then(VolumeId::parse).filter(VolumeId::is_local);
        let (Some(id), Some(claim)) = (id, bound_claim(&bound)) else {
            return Err(refuse(&name, "it has no local volume of Cistern's; restore the snapshot as a new claim"));
        };
        if snapshot.identity.source.as_ref() != Some(&id) && taken_of.as_ref() != Some(&name.name) {
            return Err(unusable(object, &format!("it was not taken of claim {name}")));
        }
        check_fits(&get_volume(store, &id.to_string()).await?, &snapshot).map_err(|error| refuse(&name, error))?;
        let is_part = |size: u8| object.name_any() != request.to && usize::from(size) != snapshots.len();
        if snapshot.identity.group.as_ref().is_some_and(|group| is_part(group.members))
            || members.iter().any(|it| it.volume == id)
        {
            return Err(unusable(object, "its group does not have one snapshot of each of its claims"));
        }
        let time = DateTime::from_timestamp(snapshot.status.cut_at.unwrap_or_default(), 0).unwrap_or_default();
        summary.push(format!("Claim {name} goes back to snapshot {}, of {time}.", object.name_any()));
        members.push(RevertMember { claim, volume: id, snapshot: snapshot.id().clone(), undo: new_snapshot_id() });
    }
    if let Some(claim) = request.claim.as_ref().filter(|claim| members.iter().all(|it| it.claim.name != **claim)) {
        return Err(ControllerError::Refused(format!("{} has no snapshot of claim {claim}", request.to)));
    }
    members.sort_by(|a, b| a.volume.cmp(&b.volume));
    let pods = pods_to_stop(client, &members, request.stop_pods).await?;
    let now = DateTime::from_timestamp(clock::now(), 0).unwrap_or_default();
    let name = members[0].volume.to_string();
    let spec = RevertSpec {
        format_version: FORMAT_VERSION,
        to: request.to.clone(),
        members,
        undo: format!("undo-{}-{}", now.format("%Y%m%d-%H%M%S"), &random_token()[..4]),
        stop_pods: request.stop_pods,
        timeout_seconds: request.timeout.as_secs().cast_signed(),
        step: RevertStep::Stop,
        failure: None,
    };
    Ok(RevertPlan { journal: Journal::new(client, Revert::new(&name, spec)), summary, pods })
}

/// Returns the names of the pods that have the claims. Fails if there is one that may not be stopped.
pub(super) async fn pods_to_stop(client: &Client, members: &[RevertMember], may_stop: bool) -> Result<Vec<String>> {
    let names: Vec<ClaimName> = members.iter().map(|member| member.claim.clone().into()).collect();
    let mut pods = pods_of(client, &names).await?;
    pods.retain(pods::may_have_mounts);
    if let Some((name, pod)) = names.first().zip(pods.first()) {
        if !may_stop {
            return Err(refuse(name, format!("pod {} has it; stop its workload, or pass --stop-pods", pod.name_any())));
        }
        check_stoppable(client, name, &pods).await?;
    }
    Ok(pods.iter().map(ResourceExt::name_any).collect())
}

/// Returns at least one VolumeSnapshot.
async fn snapshots_named(client: &Client, request: &RevertRequest) -> Result<Vec<DynamicObject>> {
    let RevertRequest { namespace, to, .. } = request;
    if !has_snapshot_api(client).await? {
        return Err(ControllerError::Refused(format!("the cluster has no VolumeSnapshots; {HOW_TO_INSTALL}")));
    }
    let all = list_all("VolumeSnapshots", &dynamic_api(client, &snapshot_resource(), Some(namespace)), None).await?;
    let (named, mut grouped): (Vec<_>, Vec<_>) = all.into_iter().partition(|snapshot| snapshot.name_any() == *to);
    grouped.retain(|it| it.data["status"]["volumeGroupSnapshotName"] == *to || it.labels().get(SET_LABEL) == Some(to));
    let found = [named, grouped].into_iter().find(|found| !found.is_empty());
    found.ok_or_else(|| ModelError::NoSuchSnapshot(format!("{namespace}/{to}")).into())
}

/// A tenant can name any content in a VolumeSnapshot, so the content must name the snapshot in return.
async fn record_of(client: &Client, store: &dyn Store, snapshot: &DynamicObject) -> Result<Record> {
    let (bound, asked) = (&snapshot.data["status"], &snapshot.data["spec"]["source"]);
    let name = bound["boundVolumeSnapshotContentName"].as_str().or(asked["volumeSnapshotContentName"].as_str());
    let content = match name.filter(|name| is_plain_name(name, 253)) {
        Some(name) => Object::dynamic(client, snapshot_content_resource(), None, name).get().await?,
        None => None,
    };
    let names_it = |content: &DynamicObject| {
        let owner = &content.data["spec"]["volumeSnapshotRef"];
        owner["name"] == snapshot.name_any() && owner["namespace"].as_str() == snapshot.metadata.namespace.as_deref()
    };
    match content.as_ref().filter(|content| names_it(content)).and_then(handle_in) {
        None => Err(unusable(snapshot, "it is not ready")),
        Some(handle) if BackupId::parse(handle).is_some() => {
            Err(unusable(snapshot, "it is a backup; restore it as a new claim"))
        }
        Some(handle) => match get_local_snapshot(store, handle).await? {
            record if record.is_usable() => Ok(record),
            _ => Err(unusable(snapshot, "it is not ready")),
        },
    }
}

fn taken_of(snapshot: &DynamicObject) -> Option<String> {
    let source = snapshot.data["spec"]["source"]["persistentVolumeClaimName"].as_str().filter(|name| !name.is_empty());
    let name = source.or(snapshot.annotations().get(CLAIM_ANNOTATION).map(String::as_str));
    name.filter(|name| is_plain_name(name, 253)).map(String::from)
}

fn check_fits(volume: &Record, snapshot: &Record) -> Result<(), ModelError> {
    check_revertible(volume)?;
    let form = |record: &Record| (record.placement.storage.content(), record.identity.settings.header_size());
    let problem = if form(volume) != form(snapshot) {
        "the snapshot has another filesystem or volume mode, or is not encrypted alike"
    } else if snapshot.size() > volume.size() {
        "the snapshot is larger; grow the claim first"
    } else {
        return Ok(());
    };
    Err(ModelError::wrong_use(volume.id(), problem))
}

fn unusable(snapshot: &DynamicObject, problem: &str) -> ControllerError {
    ModelError::invalid(format!("snapshot {}", snapshot.name_any()), problem).into()
}

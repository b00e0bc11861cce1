//! What a move would do, and whether it can. Nothing here changes anything.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use kube::{Api, ResourceExt};

use super::{FINALIZER, FORMAT_VERSION, Leg, Mover};
use crate::{
    admin::{
        error::{AdminError, Result},
        workload::{check_stoppable, refuse, volume_of},
    },
    controller::{error::ControllerError, provision::query::get_volume},
    kube::{
        api::{call, handle_of, list_all, unless_gone},
        claims::{Claims, bound_claim},
        crds::journals::{Move, MoveSpec, MoveStep},
        error::ApiError,
        pods,
    },
    model::{
        claim::ClaimName,
        error::ModelError,
        id::{Kind, RecordKey, VolumeId, random_token},
        node::NodeView,
        record::Record,
        size::Bytes,
    },
    store::Selection,
};

pub struct Destination {
    /// If absent, the node with the most room.
    pub node: Option<String>,
    pub pool: Option<String>,
}

/// Claims that pods have together, and that must therefore be on one node.
pub struct Party {
    pub(super) legs: Vec<Leg>,
    pub pods: Vec<String>,
    /// The destination has a mirror of one of the claims.
    pub joins_mirror: bool,
}

impl Party {
    pub fn claims(&self) -> impl Iterator<Item = ClaimName> {
        self.legs.iter().map(Leg::name)
    }

    pub fn summary(&self) -> impl Iterator<Item = String> {
        self.legs.iter().map(|Leg { journal, .. }| {
            let MoveSpec { claim, from, to, pool, step, .. } = &journal.spec;
            let resumed = journal.uid().map(|_| format!(" An earlier run stopped at the step {step:?}."));
            format!("Claim {claim} goes from node {from} to pool {pool} on node {to}.{}", resumed.unwrap_or_default())
        })
    }
}

impl Mover {
    /// `None` if it is there already.
    pub async fn plan(&self, name: &ClaimName, destination: &Destination) -> Result<Option<Party>> {
        let (mut legs, mut new) = (Vec::new(), Vec::new());
        let mut begun = self.begun().await?;
        let names = self.companions(name, &begun).await?;
        for companion in &names {
            if let Some(leg) = begun.remove(&companion.to_string()) {
                legs.push(leg);
                continue;
            }
            let volume = match volume_of(&self.client, companion).await {
                Err(AdminError::Model(ModelError::Invalid { .. })) if companion != name => continue,
                volume => volume?,
            };
            let id = handle_of(&volume).and_then(VolumeId::parse).filter(|id| id.key().kind == Kind::Local);
            match id {
                Some(id) if !id.is_share() => new.push((volume, get_volume(&*self.store, &id.to_string()).await?)),
                _ if companion != name => {}
                Some(_) => return Err(refuse(name, "it is a share, and shares cannot be moved; clone it instead")),
                None => return Err(refuse(name, "it has no local volume of Cistern's")),
            }
        }
        let mut node = destination.node.clone();
        if let Some(Leg { journal, .. }) = legs.first()
            && *node.get_or_insert(journal.spec.to.clone()) != journal.spec.to
        {
            return Err(refuse(
                name,
                format!("it is being moved to node {}; finish that, or run --abort", journal.spec.to),
            ));
        }
        let pool_of = |source: &Record| destination.pool.as_deref().or(source.pool()).unwrap_or_default().to_owned();
        new.retain(|(_, source)| {
            Some(&source.placement.node) != node.as_ref() || source.pool() != Some(&pool_of(source))
        });
        let (mut pods, mut joins_mirror) = (self.pods_of(&names).await?, false);
        if !new.is_empty() {
            let sources: Vec<(&Record, String)> = new.iter().map(|(_, source)| (source, pool_of(source))).collect();
            let mirrored_on = self.nodes_with_mirrors_of(&sources).await?;
            let node = self.choose(node, &sources, &pods, &mirrored_on).await?;
            joins_mirror = mirrored_on.contains(&node);
            for (volume, source) in &new {
                source.check_managed("moved").and(source.check_whole())?;
                legs.push(new_leg(volume, source, &node, pool_of(source))?);
            }
            self.check_pods(&legs).await?;
        }
        pods.retain(pods::may_have_mounts);
        let pods = pods.iter().map(ResourceExt::name_any).collect();
        Ok((!legs.is_empty()).then_some(Party { legs, pods, joins_mirror }))
    }

    /// The moves that are under way for the claim and its companions.
    pub async fn under_way(&self, name: &ClaimName) -> Result<Party> {
        let mut begun = self.begun().await?;
        let names = self.companions(name, &begun).await?;
        let legs: Vec<Leg> = names.iter().filter_map(|name| begun.remove(&name.to_string())).collect();
        if legs.is_empty() {
            Err(refuse(name, "no move of it is under way"))
        } else {
            Ok(Party { legs, pods: Vec::new(), joins_mirror: false })
        }
    }

    pub(super) async fn check_pods(&self, legs: &[Leg]) -> Result<()> {
        let names: Vec<ClaimName> = legs.iter().map(Leg::name).collect();
        let mut pods = self.pods_of(&names).await?;
        pods.retain(pods::may_have_mounts);
        match names.first() {
            Some(name) => check_stoppable(&self.client, name, &pods).await,
            None => Ok(()),
        }
    }

    /// By claim. A journal is found by what it holds, since its claim may have been deleted meanwhile.
    pub(super) async fn begun(&self) -> Result<BTreeMap<String, Leg>> {
        let mut legs = BTreeMap::new();
        for journal in list_all("Moves", &self.journals(), None).await? {
            let unreadable = |problem: String| ApiError::unreadable(format!("Move {}", journal.name_any()), problem);
            if journal.spec.format_version != FORMAT_VERSION {
                return Err(unreadable("a newer Cistern has begun it; use that one".into()).into());
            }
            let original =
                serde_json::from_str(&journal.spec.original).map_err(|error| unreadable(error.to_string()))?;
            let claim = bound_claim(&original).ok_or_else(|| unreadable("it names no claim".into()))?;
            legs.insert(claim.to_string(), Leg { journal, original, claim });
        }
        Ok(legs)
    }

    /// The claim itself, and every claim that a pod has along with one of those.
    async fn companions(&self, name: &ClaimName, begun: &BTreeMap<String, Leg>) -> Result<Vec<ClaimName>> {
        let all = list_all("pods", &Api::<Pod>::namespaced(self.client.clone(), &name.namespace), None).await?;
        let (claims, mut names, mut searched) = (Claims::new(self.client.clone()), vec![name.name.clone()], 0);
        while let Some(known) = names.get(searched).cloned() {
            searched += 1;
            let having =
                all.iter().filter(|pod| !pods::has_ended(pod) && pods::claims_of(pod).any(|claim| claim == known));
            for other in having.flat_map(pods::claims_of) {
                // A volume that any node can mount ties no pods together.
                let is_pinned = async || {
                    let Some(claim) = claims.named(&name.namespace, &other).await? else { return Ok(false) };
                    let id = claims.bound_handle(&claim).await?.as_deref().and_then(VolumeId::parse);
                    let is_moving = begun.contains_key(&claim.reference.to_string());
                    Ok::<_, AdminError>(is_moving || id.as_ref().is_some_and(VolumeId::is_pinned))
                };
                if !names.contains(&other) && is_pinned().await? {
                    names.push(other);
                }
            }
        }
        Ok(names.into_iter().map(|claim| ClaimName { name: claim, ..name.clone() }).collect())
    }

    async fn pods_of(&self, names: &[ClaimName]) -> Result<Vec<Pod>> {
        let Some(first) = names.first() else { return Ok(Vec::new()) };
        let mut all = list_all("pods", &Api::<Pod>::namespaced(self.client.clone(), &first.namespace), None).await?;
        all.retain(|pod| {
            !pods::has_ended(pod) && pods::claims_of(pod).any(|claim| names.iter().any(|name| name.name == claim))
        });
        Ok(all)
    }

    async fn choose(
        &self,
        named: Option<String>,
        sources: &[(&Record, String)],
        pods: &[Pod],
        mirrored_on: &[String],
    ) -> Result<String> {
        let (nodes, home) = (self.store.nodes().all(), &sources[0].0.placement.node);
        let serves = nodes.iter().find(|node| node.name == *home).filter(|node| node.up);
        let serves = serves
            .ok_or_else(|| ControllerError::NoNode(format!("its volume is on node {home}, which is not ready")))?;
        let mut candidates: Vec<&NodeView> = nodes
            .iter()
            .filter(|node| named.as_ref().map_or(node.name != *home, |named| node.name == *named))
            .collect();
        candidates.sort_by_key(|node| {
            std::cmp::Reverse(node.report.pool(Some(&sources[0].1)).map(|pool| pool.space.available))
        });
        let mut objections = Vec::new();
        for node in candidates {
            let is_linked = node.name == *home || serves.report.peer.is_some() && node.report.peer.is_some();
            let objection = match lack_of_room(node, sources) {
                _ if !node.up => Some("is not ready".into()),
                _ if !is_linked => Some(format!("cannot fetch from {home}; both agents need --peer-ip")),
                _ if named.is_none() && mirrored_on.contains(&node.name) => {
                    Some("has its mirror, so one failure would take both; --to can name it all the same".into())
                }
                None => self.objection_of_pods(&node.name, pods).await?,
                lack => lack,
            };
            match objection {
                Some(objection) => objections.push(format!("node {} {objection}", node.name)),
                None => return Ok(node.name.clone()),
            }
        }
        let place = named.map_or_else(|| "another node".into(), |node| format!("node {node}"));
        Err(ControllerError::NoNode(if objections.is_empty() {
            format!("no agent has reported from {place}")
        } else {
            objections.join("; ")
        })
        .into())
    }

    async fn nodes_with_mirrors_of(&self, sources: &[(&Record, String)]) -> Result<Vec<String>> {
        let mut uids = Vec::new();
        for (source, _) in sources {
            let volume = Claims::new(self.client.clone()).volume(&source.identity.volume_name).await?;
            uids.extend(volume.as_ref().and_then(bound_claim).map(|claim| claim.uid));
        }
        let follows_one = |record: &Record| record.mirror().is_some_and(|mirror| uids.contains(&mirror.remote_uid));
        Ok(self
            .store
            .list(Selection::Volumes)
            .await?
            .into_iter()
            .filter(follows_one)
            .map(|mirror| mirror.placement.node)
            .collect())
    }

    async fn objection_of_pods(&self, name: &str, pods: &[Pod]) -> Result<Option<String>> {
        let node = call("read node", name, unless_gone(Api::<Node>::all(self.client.clone()).get(name))).await?;
        let Some(node) = node else { return Ok(None) };
        if node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) {
            return Ok(Some("is cordoned".into()));
        }
        Ok(pods
            .iter()
            .find_map(|pod| Some(format!("cannot run pod {}: {}", pod.name_any(), pods::misfit(pod, &node)?))))
    }
}

fn lack_of_room(node: &NodeView, sources: &[(&Record, String)]) -> Option<String> {
    sources.iter().find_map(|(_, name)| {
        let Some(pool) = node.report.pool(Some(name)) else { return Some(format!("has no pool {name}; see --pool")) };
        let in_pool = sources.iter().filter(|(_, other)| other == name);
        let needed: Bytes = in_pool.map(|(source, _)| source.size().round_up(pool.space.unit)).sum();
        let available = pool.space.available;
        (needed > available).then(|| format!("has {available} available in pool {name}, and {needed} is needed"))
    })
}

fn new_leg(original: &PersistentVolume, source: &Record, node: &str, pool: String) -> Result<Leg> {
    let name = original.name_any();
    let claim = bound_claim(original).ok_or_else(|| ModelError::wrong_use(&name, "it names no claim"))?;
    let spec = MoveSpec {
        format_version: FORMAT_VERSION,
        claim: claim.to_string(),
        original: serde_json::json!(original).to_string(),
        source: source.id().clone(),
        copy: VolumeId::generate(RecordKey::for_request(Kind::Local, &name, Some(&random_token()))),
        from: source.placement.node.clone(),
        to: node.into(),
        pool,
        step: MoveStep::Copy,
        fenced_at: None,
    };
    let mut journal = Move::new(&name, spec);
    journal.finalizers_mut().push(FINALIZER.into());
    Ok(Leg { journal, original: original.clone(), claim })
}

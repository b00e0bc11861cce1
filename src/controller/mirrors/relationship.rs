//! Brings a claim to the state that its MirrorRelationship asks for, and says how far it has come.

use std::sync::Arc;

use k8s_openapi::{
    api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    LONGEST_PAUSE, Mirrors, RETRY,
    follow::{Goal, Terms},
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        provision::{placement::Requirement, query::get_volume, scheduling::node_for_copy},
    },
    kube::{
        api::{call, patch_exactly, unless_gone, write},
        claims::{Claim, Claims, SELECTED_NODE},
        crds::mirrors::{Condition, MirrorRelationship, MirrorRelationshipSpec, MirrorState, MirrorStatus},
        error::ApiError,
    },
    model::{
        annotations::{Annotations, PREFIX},
        claim::ClaimName,
        error::ModelError,
        failure::{Failure, Reason},
        id::VolumeId,
        intake::{Mirror, Role},
        names::is_plain_name,
        parameters::Parameters,
        record::{Record, desired::State},
    },
    work::{clock, tasks::locked},
};

impl Mirrors {
    pub(super) async fn reconcile(self: Arc<Self>, name: ClaimName) -> Result<()> {
        let api = Api::<MirrorRelationship>::namespaced(self.tenants.client().clone(), &name.namespace);
        let Some(found) = call("read MirrorRelationship", &name, unless_gone(api.get(&name.name))).await? else {
            return self.let_go(&name).await;
        };
        let (mut record, mut status) = (None, found.status.clone().unwrap_or_default());
        let outcome = Box::pin(self.steer(&name, &found.spec, status.followed, &mut record)).await;
        let pause = match &outcome {
            Err(ControllerError::Api(ApiError::Conflict(_))) => return outcome.map(drop),
            Ok(due) => due.map_or(LONGEST_PAUSE, |due| due - clock::now()),
            Err(error) if error.is_transient() => RETRY,
            Err(_) => 3 * RETRY,
        };
        self.look_by(name.clone(), clock::now() + pause.min(LONGEST_PAUSE));
        describe(&mut status, found.spec.state, record.as_ref(), outcome.err());
        status.observed_generation = found.metadata.generation;
        if found.status.as_ref() != Some(&status) {
            let metadata = json!({"resourceVersion": found.metadata.resource_version});
            let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
            write(
                "update MirrorRelationship",
                &name,
                unless_gone(api.patch_status(&name.name, &PatchParams::default(), &patch)),
            )
            .await?;
        }
        Ok(())
    }

    /// Deleting a relationship promotes its claim.
    async fn let_go(&self, name: &ClaimName) -> Result<()> {
        let own = |(id, relationship): (&VolumeId, &ClaimName)| (relationship == name).then(|| id.clone());
        let ids: Vec<VolumeId> = locked(&self.followers).iter().filter_map(own).collect();
        for id in ids {
            if let Some(mut record) = self.store.find(&id).await?.filter(|record| record.desired.state == State::Kept) {
                let goal = Goal { promote: true, ..Goal::default() };
                match Box::pin(self.follow(&mut record, Err(ModelError::Missing("a relationship").into()), goal)).await
                {
                    Ok(Some(_)) | Err(ControllerError::Model(ModelError::Waiting(_))) => {
                        self.look_by(name.clone(), clock::now() + RETRY)
                    }
                    // It holds nothing, and waits for a new relationship or for its claim to be deleted.
                    Ok(None) | Err(ControllerError::Model(ModelError::Missing(_))) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// `seen` gets the claim's record, as it was last read or written.
    async fn steer(
        &self,
        name: &ClaimName,
        spec: &MirrorRelationshipSpec,
        has_followed: bool,
        seen: &mut Option<Record>,
    ) -> Result<Option<i64>> {
        let (claims, local) = (Claims(self.tenants.client().clone()), spec.local());
        if !is_plain_name(local, 253) {
            return Err(ModelError::invalid("localPVCName", "write the name of a claim of the same namespace").into());
        }
        let waiting = |state: &str| ModelError::Waiting(format!("claim {local} to {state}"));
        let claim = claims.named(&name.namespace, local).await?.ok_or_else(|| waiting("exist"))?;
        let consents = Annotations::lone(&claim.annotations, "mirrorRelationship").map(str::trim) == Some(&name.name);
        if !consents && spec.state != MirrorState::Promoted {
            let problem =
                format!("claim {local} must agree, with the annotation {PREFIX}mirrorRelationship: {}", name.name);
            return Err(ModelError::invalid("localPVCName", problem).into());
        }
        let Some(handle) = claims.bound_handle(&claim).await? else {
            if spec.state != MirrorState::Promoted {
                Terms::of(spec)?;
                self.choose_node(&claim, spec).await?;
            }
            return Err(waiting("be bound").into());
        };
        if VolumeId::parse(&handle).is_none_or(|id| !id.is_pinned()) {
            return Err(
                ModelError::invalid("localPVCName", format!("claim {local} has no local volume of Cistern's")).into()
            );
        }
        let record = seen.insert(get_volume(&*self.store, &handle).await?);
        match (record.mirror().map(|mirror| &mirror.relationship), spec.state) {
            _ if record.desired.state != State::Kept || record.is_fenced() => Err(waiting("be bound").into()),
            (Some(own), _) if own == name => Box::pin(self.follow(record, Terms::of(spec), Goal::of(spec))).await,
            (Some(other), _) => {
                Err(ModelError::invalid("localPVCName", format!("MirrorRelationship {other} has that claim")).into())
            }
            (None, MirrorState::Promoted) => Ok(None),
            (None, MirrorState::Reestablished) if !has_followed => {
                let mirror = Mirror { relationship: name.clone(), ..Mirror::default() };
                self.reopen(record, &Terms::of(spec)?, mirror).await.map(|()| None)
            }
            (None, _) => Err(ModelError::invalid(
                "state",
                format!("claim {local} has data of its own; to overwrite that, set promoted and then reestablished"),
            )
            .into()),
        }
    }

    /// No pod can have a mirror, so for a class that waits for one, this does the scheduler's part.
    async fn choose_node(&self, claim: &Claim, spec: &MirrorRelationshipSpec) -> Result<()> {
        let (client, reference) = (self.tenants.client(), &claim.reference);
        let Some(class) = claim.terms.storage_class.as_ref().filter(|name| is_plain_name(name, 253)) else {
            return Ok(());
        };
        let class = call("read class", class, unless_gone(Api::<StorageClass>::all(client.clone()).get(class))).await?;
        let Some(class) = class.filter(|class| class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"))
        else {
            return Ok(());
        };
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &reference.namespace);
        let object = call("read claim", reference, api.get(&reference.name)).await?;
        if object.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(SELECTED_NODE)) {
            return Ok(());
        }
        let (_, source) = self.tenants.volume_to_mirror(&reference.namespace, spec.remote()).await?;
        let (source, parameters) = (
            get_volume(&*self.store, &source.to_string()).await?,
            Parameters::parse(&class.parameters.unwrap_or_default())?,
        );
        let (pool, anywhere) = (parameters.pool()?, Requirement::default());
        let choose = |only: Option<&str>| {
            let may_have_it =
                |node: &str| spec.may_be_on(node, &source.placement.node) && only.is_none_or(|it| it == node);
            node_for_copy(&*self.store, &source, pool, source.desired.size, &anywhere, may_have_it)
        };
        // After a promotion, the pod needs all its claims on one node.
        let _turn = self.lock(&reference.namespace).await?;
        let beside = self.node_of_companions(&reference.namespace, spec).await?;
        let node = choose(beside.as_deref()).or_else(|_| choose(None))?;
        Ok(patch_exactly("claim", &api, &object, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
            .await
            .map(drop)?)
    }
}

fn describe(status: &mut MirrorStatus, wanted: MirrorState, record: Option<&Record>, error: Option<ControllerError>) {
    let mirror = record.and_then(Record::mirror);
    let pass = record.and_then(Record::pass);
    // After `reestablished`, the first checkpoint holds the claim's own old data.
    let synced = mirror.filter(|mirror| mirror.whole.is_some() && !mirror.is_own_data).map(|mirror| mirror.as_of);
    let going = match wanted {
        MirrorState::Promoted if record.is_some() && mirror.is_none() => Condition::Promoted,
        MirrorState::Promoted => Condition::Promoting,
        _ if synced.is_some() => Condition::Established,
        MirrorState::Established => Condition::Establishing,
        MirrorState::Reestablished => Condition::Reestablishing,
    };
    let obstacle = record.filter(|_| mirror.is_some()).and_then(|record| record.obstacle().map(String::from));
    status.state = Some(match &error {
        Some(error) if error.reason() == Reason::Invalid => Condition::Invalid,
        Some(error) if !error.is_transient() => Condition::Failed,
        _ => going,
    });
    let is_empty = going == Condition::Promoting && pass.is_some_and(|pass| pass.fresh);
    let first = is_empty.then(|| "it holds nothing yet, so its first transfer must end first".into());
    let mut message = error.map(|error| error.to_string()).or(obstacle).or(first);
    if going == Condition::Promoting && pass.is_some_and(|pass| pass.role == Role::Fenced) {
        let waiting = "it takes the last changes once no pod has its source, unless force is set";
        message = Some(message.map_or_else(|| waiting.into(), |detail| format!("{waiting}: {detail}")));
    }
    status.message = message;
    if record.is_some() {
        status.followed = mirror.is_some() || status.followed && going != Condition::Promoted;
        status.synced_at = synced.and_then(|seconds| Timestamp::from_second(seconds).ok()).map(Time);
    }
    status.lag_seconds = status.synced_at.as_ref().map(|time| clock::now() - time.0.as_second());
    let ended = record.filter(|record| record.passes().finished().is_some_and(|pass| pass.from.is_some()));
    if let Some(progress) = ended.and_then(|record| record.passes().progress()) {
        status.transferred_bytes = Some(progress.sent.signed());
    }
}

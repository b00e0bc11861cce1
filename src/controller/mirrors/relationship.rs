//! Brings a claim to the state that its MirrorRelationship asks for, and reports how far it has come.

use std::sync::Arc;

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    agenda::{Agenda, MAX_PAUSE_SECONDS, RETRY_SECONDS},
    follow::Follower,
    index::MirrorIndex,
    locks::NamespaceLocks,
    placement::choose_node,
    status::describe,
    terms::{Goal, Terms},
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        provision::query::get_volume,
    },
    kube::{
        api::{call, unless_gone, write},
        claims::Claims,
        crds::mirrors::{MirrorRelationship, MirrorRelationshipSpec, MirrorState},
        error::ApiError,
    },
    model::{
        annotations::{Annotations, PREFIX},
        claim::ClaimName,
        error::ModelError,
        failure::Failure,
        id::VolumeId,
        intake::Mirror,
        names::is_plain_name,
        record::{Record, desired::State},
    },
    store::Store,
    work::clock,
};

pub struct Relationships {
    pub store: Arc<dyn Store>,
    pub claims: Claims,
    pub locks: Arc<NamespaceLocks>,
    pub agenda: Arc<Agenda>,
    pub index: Arc<MirrorIndex>,
}

impl Relationships {
    pub async fn reconcile(&self, name: ClaimName) -> Result<()> {
        let api = Api::<MirrorRelationship>::namespaced(self.claims.client().clone(), &name.namespace);
        let Some(found) = call("read MirrorRelationship", &name, unless_gone(api.get(&name.name))).await? else {
            return self.promote_mirrors_of(&name).await;
        };
        let (mut record, mut status) = (None, found.status.clone().unwrap_or_default());
        let outcome = Box::pin(self.advance(&name, &found.spec, status.followed, &mut record)).await;
        let pause = match &outcome {
            // Both are routine. The queue comes back shortly, and the status stays as it is.
            Err(ControllerError::Api(ApiError::Conflict(_)) | ControllerError::NamespaceLocked(_)) => {
                return outcome.map(drop);
            }
            Ok(due) => due.map_or(MAX_PAUSE_SECONDS, |due| due - clock::now()),
            Err(error) if error.is_transient() => RETRY_SECONDS,
            Err(_) => 3 * RETRY_SECONDS,
        };
        self.agenda.look_by(name.clone(), clock::now() + pause.min(MAX_PAUSE_SECONDS));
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

    fn follower(&self) -> Follower<'_> {
        Follower { store: &*self.store, claims: &self.claims, locks: &self.locks }
    }

    /// Promotes the mirrors of a relationship that has been deleted.
    async fn promote_mirrors_of(&self, name: &ClaimName) -> Result<()> {
        for id in self.index.mirrors_of(name) {
            if let Some(mut record) = self.store.find(&id).await?.filter(|record| record.desired.state == State::Kept) {
                let goal = Goal { promote: true, ..Goal::default() };
                match Box::pin(self.follower().follow(&mut record, Err(ModelError::Missing("a relationship")), goal))
                    .await
                {
                    Ok(Some(_)) | Err(ControllerError::Model(ModelError::Waiting(_))) => {
                        self.agenda.look_by(name.clone(), clock::now() + RETRY_SECONDS);
                    }
                    // The mirror holds nothing, and waits for a new relationship or for its claim to be deleted.
                    Ok(None) | Err(ControllerError::Model(ModelError::Missing(_))) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Checks the claim and advances its mirror. Returns the time at which to look again, if one is known. `seen` gets
    /// the claim's record, as it was last read or written.
    async fn advance(
        &self,
        name: &ClaimName,
        spec: &MirrorRelationshipSpec,
        has_followed: bool,
        seen: &mut Option<Record>,
    ) -> Result<Option<i64>> {
        let (claims, local) = (&self.claims, spec.local());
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
                choose_node(&*self.store, claims, &self.locks, &claim, spec).await?;
            }
            return Err(waiting("be bound").into());
        };
        if VolumeId::parse(&handle).is_none_or(|id| !id.is_pinned()) {
            return Err(
                ModelError::invalid("localPVCName", format!("claim {local} has no local volume of Cistern's")).into()
            );
        }
        let record = seen.insert(get_volume(&*self.store, &handle).await?);
        if record.replication().is_some() {
            return Err(
                ModelError::invalid("localPVCName", format!("claim {local} has replicas, and so no mirror")).into()
            );
        }
        match (record.mirror().map(|mirror| &mirror.relationship), spec.state) {
            _ if record.desired.state != State::Kept || record.is_fenced() || record.is_reverting() => {
                Err(waiting("be bound").into())
            }
            (Some(own), _) if own == name => {
                Box::pin(self.follower().follow(record, Terms::of(spec), Goal::of(spec))).await
            }
            (Some(other), _) => {
                Err(ModelError::invalid("localPVCName", format!("MirrorRelationship {other} has that claim")).into())
            }
            (None, MirrorState::Promoted) => Ok(None),
            (None, MirrorState::Reestablished) if !has_followed => {
                let mirror = Mirror { relationship: name.clone(), ..Mirror::default() };
                self.follower().reopen(record, &Terms::of(spec)?, mirror).await.map(|()| None)
            }
            (None, _) => Err(ModelError::invalid(
                "state",
                format!("claim {local} has data of its own; to overwrite that, set promoted and then reestablished"),
            )
            .into()),
        }
    }
}

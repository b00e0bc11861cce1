//! One volume's move, and the `Move` object that records its next step. Every write to the journal is conditional, so
//! of two runs only one goes on.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::json;

use crate::{
    admin::error::{AdminError, Result},
    kube::{
        api::{delete_exactly, list_all, patch_exactly, set_finalizer, write},
        claims::bound_claim,
        crds::journals::{Move, MoveSpec, MoveStep},
        error::ApiError,
        object::{dynamic_api, resource_of},
    },
    model::{
        claim::{ClaimName, ClaimRef},
        error::ModelError,
        id::{Kind, RecordKey, VolumeId, random_token},
        record::Record,
    },
    work::crash,
};

const FORMAT_VERSION: u32 = 1;
/// Deleting a journal by hand must not strand a fenced volume.
const FINALIZER: &str = "cistern.dev/move";

pub struct VolumeMove {
    pub journal: Move,
    /// The PersistentVolume as it was before the move.
    pub original: PersistentVolume,
    pub claim: ClaimRef,
}

impl VolumeMove {
    /// A move at its first step, whose journal is not saved yet.
    pub fn new(original: &PersistentVolume, source: &Record, node: &str, pool: String) -> Result<Self, ModelError> {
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
        Ok(Self { journal, original: original.clone(), claim })
    }

    pub fn step(&self) -> MoveStep {
        self.journal.spec.step
    }

    pub fn name(&self) -> ClaimName {
        self.claim.clone().into()
    }

    /// Creates the journal, unless an earlier run has.
    pub async fn save_journal(&mut self, client: &Client) -> Result<()> {
        if self.journal.uid().is_none() {
            self.journal =
                write("create", "the journal", journals(client).create(&PostParams::default(), &self.journal)).await?;
        }
        Ok(())
    }

    /// Merges `spec` into the journal. Fails if another run has changed or deleted the journal.
    pub async fn update_journal(&mut self, client: &Client, spec: serde_json::Value) -> Result<()> {
        let written = patch_exactly("the journal", &journals(client), &self.journal, json!({"spec": spec})).await?;
        self.journal = written.ok_or_else(|| AdminError::Superseded("the journal".into()))?;
        crash::milestone(self.step());
        Ok(())
    }

    pub async fn delete_journal(&self, client: &Client) -> Result<()> {
        set_finalizer("the journal", &journals(client), &self.journal, FINALIZER, false).await?;
        Ok(delete_exactly("the journal", &journals(client), &self.journal, None).await?)
    }
}

/// Reads the moves that are under way, keyed by claim. The claim is taken from the journal, since it may have been
/// deleted meanwhile. A journal that cannot be read is left out, unless it is that of the claim `own`.
pub async fn read_journals(client: &Client, own: Option<&ClaimName>) -> Result<BTreeMap<String, VolumeMove>> {
    let mut moves = BTreeMap::new();
    for object in list_all("Moves", &dynamic_api(client, &resource_of::<Move>(), None), None).await? {
        let (name, is_own) =
            (object.name_any(), own.is_some_and(|claim| object.data["spec"]["claim"] == claim.to_string()));
        match decode(object) {
            Ok(moving) => drop(moves.insert(moving.claim.to_string(), moving)),
            Err(problem) if is_own => return Err(ApiError::unreadable(format!("Move {name}"), problem).into()),
            Err(_) => {}
        }
    }
    Ok(moves)
}

fn decode(object: DynamicObject) -> Result<VolumeMove, Box<dyn std::error::Error + Send + Sync>> {
    if object.data["spec"]["formatVersion"] != FORMAT_VERSION {
        return Err("a newer Cistern has begun it; use that one".into());
    }
    let journal: Move = object.try_parse()?;
    let original = serde_json::from_str(&journal.spec.original)?;
    let claim = bound_claim(&original).ok_or("it names no claim")?;
    Ok(VolumeMove { journal, original, claim })
}

fn journals(client: &Client) -> Api<Move> {
    Api::all(client.clone())
}

//! One volume's move, and the `Move` that records its next step.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Client, ResourceExt};

use crate::{
    controller::{
        error::Result,
        operations::{journal::Journal, observer::Observer},
    },
    kube::{
        claims::bound_claim,
        crds::operations::{DEFAULT_TIMEOUT_SECONDS, FORMAT_VERSION, Move, MoveSpec, MoveStep, Operation, Phase},
        error::ApiError,
    },
    model::{
        claim::{ClaimName, ClaimRef},
        error::ModelError,
        id::{Kind, RecordKey, VolumeId, random_token},
        record::Record,
        size::Bytes,
    },
};

pub struct VolumeMove {
    pub journal: Journal<Move>,
    /// The PersistentVolume as it was before the move.
    pub original: PersistentVolume,
    pub claim: ClaimRef,
}

/// The terms of a move that can differ from one run to the next.
pub struct Pace {
    /// The most bytes a second, while the source's pods run.
    pub bandwidth: Option<Bytes>,
    /// How long the move may go without progress.
    pub timeout: Duration,
    /// The Drain that it is part of.
    pub drain: Option<String>,
}

impl Pace {
    pub fn of(spec: &MoveSpec) -> Self {
        let timeout = Duration::from_secs(spec.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).unsigned_abs());
        Self { bandwidth: spec.bandwidth, timeout, drain: spec.drain.clone() }
    }

    fn write_into(&self, spec: &mut MoveSpec) {
        (spec.bandwidth, spec.timeout_seconds) = (self.bandwidth, Some(self.timeout.as_secs().cast_signed()));
        spec.drain.clone_from(&self.drain);
    }
}

impl VolumeMove {
    /// A move at its first step, which is not saved yet.
    pub fn new(
        client: &Client,
        original: &PersistentVolume,
        source: &Record,
        (node, pool): (&str, String),
        group: &[ClaimName],
    ) -> Result<Self, ModelError> {
        let name = original.name_any();
        let claim = bound_claim(original).ok_or_else(|| ModelError::wrong_use(&name, "it names no claim"))?;
        let copy = VolumeId::generate(RecordKey::for_request(Kind::Local, &name, Some(&random_token())));
        let spec = MoveSpec {
            format_version: FORMAT_VERSION,
            claim: claim.to_string(),
            companions: group.iter().map(|other| other.name.clone()).filter(|other| *other != claim.name).collect(),
            original: serde_json::json!(original).to_string(),
            source: source.id().clone(),
            copy: if source.id().is_share() { copy.into_share() } else { copy },
            from: source.placement.node.clone(),
            to: node.into(),
            pool,
            step: MoveStep::Copy,
            fenced_at: None,
            bandwidth: None,
            timeout_seconds: None,
            drain: None,
        };
        Ok(Self { journal: Journal::new(client, Move::new(&name, spec)), original: original.clone(), claim })
    }

    pub fn of(journal: Journal<Move>) -> Result<Self, ApiError> {
        let unreadable = |problem: String| ApiError::unreadable(format!("Move {}", journal.name_any()), problem);
        let original = serde_json::from_str(&journal.spec.original).map_err(|error| unreadable(error.to_string()))?;
        let claim = bound_claim(&original).ok_or_else(|| unreadable("it names no claim".into()))?;
        Ok(Self { journal, original, claim })
    }

    pub fn step(&self) -> MoveStep {
        self.journal.spec.step
    }

    pub fn name(&self) -> ClaimName {
        self.claim.clone().into()
    }

    /// Hands a new move to the controller, or has it go on with one that has stopped.
    pub async fn submit(&mut self, pace: &Pace) -> Result<()> {
        if !self.journal.is_saved() {
            pace.write_into(&mut self.journal.draft().spec);
            let to = self.journal.spec.to.clone();
            return self.journal.submit(|found| found.spec.to == to).await;
        }
        let resume = |object: &mut Move| {
            pace.write_into(&mut object.spec);
            if object.phase() == Phase::Stopped {
                let status = object.status.get_or_insert_default();
                (status.phase, status.message) = (Phase::Running, None);
            }
        };
        self.journal.edit(resume).await
    }

    pub async fn set_step(&mut self, step: MoveStep) -> Result<()> {
        self.journal.advance(|object| object.spec.step = step).await
    }

    pub async fn say(&self, step: &str) -> Result<()> {
        self.journal.say(&format!("{}: {step}", self.claim)).await
    }
}

/// Reads the moves that have not ended, keyed by claim. The claim is taken from the Move, since it may have been
/// deleted meanwhile. A Move that cannot be read is left out, unless it is that of the claim `own`.
pub async fn read_moves(client: &Client, own: Option<&ClaimName>) -> Result<BTreeMap<String, VolumeMove>> {
    let mut moves = BTreeMap::new();
    for object in Journal::<Move>::all_open(client).await? {
        let is_own = own.is_some_and(|claim| object.data["spec"]["claim"] == claim.to_string());
        match Journal::decode(client, object).and_then(VolumeMove::of) {
            Ok(moving) => drop(moves.insert(moving.claim.to_string(), moving)),
            Err(error) if is_own => return Err(error.into()),
            Err(_) => {}
        }
    }
    Ok(moves)
}

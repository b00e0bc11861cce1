//! Computes a MirrorRelationship's status.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::{
    controller::error::ControllerError,
    kube::crds::mirrors::{Condition, MirrorState, MirrorStatus},
    model::{
        failure::{Failure, Reason},
        intake::Role,
        record::Record,
    },
    work::clock,
};

/// Updates `status` from the outcome of a reconcile. `record` is the claim's, if the reconcile got as far as reading
/// it.
pub fn describe(
    status: &mut MirrorStatus,
    wanted: MirrorState,
    record: Option<&Record>,
    error: Option<ControllerError>,
) {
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

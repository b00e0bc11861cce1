//! What a sweep does with an orphan, as a pure function.

use crate::model::{agent_request::AgentRequest, orphan::OrphanStorage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The orphan may hold data, and is only reported.
    Report,
    /// The request names an orphan of another cluster, without saying that it knows so. `orphans --delete` of 0.1.0
    /// cannot tell clusters apart, and asks for all that it sees.
    RefuseRequest,
    /// An administrator has named the orphan. It goes unless a PersistentVolume has it.
    RemoveNow,
    /// The orphan never reached a user. It goes once no PersistentVolume has had it for the grace period.
    RemoveAfterGrace,
}

pub(super) fn judge(orphan: &OrphanStorage, request: &AgentRequest) -> Verdict {
    let is_named = request.remove.contains(orphan.id());
    if request.remove_foreign.contains(orphan.id()) || is_named && !orphan.owner.is_foreign() {
        Verdict::RemoveNow
    } else if is_named {
        Verdict::RefuseRequest
    } else if orphan.never_reached_a_user() {
        Verdict::RemoveAfterGrace
    } else {
        Verdict::Report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{cluster::Owner, orphan::Contents};

    #[test]
    fn data_goes_only_by_name_and_another_clusters_only_knowingly() {
        let own = OrphanStorage::example();
        let foreign = OrphanStorage { owner: Owner::LiveCluster, contents: Contents::Blank, ..own.clone() };
        let blank = OrphanStorage { contents: Contents::Blank, ..own.clone() };
        let verdicts = |request: AgentRequest| [&own, &blank, &foreign].map(|orphan| judge(orphan, &request));
        let ids = vec![own.id().clone()];
        assert_eq!(verdicts(AgentRequest::default()), [Verdict::Report, Verdict::RemoveAfterGrace, Verdict::Report]);
        assert_eq!(
            verdicts(AgentRequest { remove: ids.clone(), ..AgentRequest::default() }),
            [Verdict::RemoveNow, Verdict::RemoveNow, Verdict::RefuseRequest]
        );
        assert_eq!(verdicts(AgentRequest { remove_foreign: ids, ..AgentRequest::default() }), [Verdict::RemoveNow; 3]);
    }
}

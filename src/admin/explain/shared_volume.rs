//! What a shared volume's status says.

use crate::{inventory::shared_volumes::SharedVolumeSummary, model::diagnosis::Findings};

pub fn judge_shared_volume(volume: SharedVolumeSummary, findings: &mut Findings) {
    let subject = format!("shared volume {}", volume.name);
    match &volume.problem {
        Some(problem) => findings.error(&subject, problem, "look at the pods and claims of Cistern's namespace"),
        None => findings.ok(&subject, "it is ready"),
    }
    if let Some(warning) = &volume.sync_warning {
        findings.notice(&subject, warning, "syncs go on; remove what the reader left, or end the pod that holds it");
    }
    let held = volume.synced_at.map_or_else(|| "nothing yet".into(), |time| format!("what was synced at {time}"));
    if let Some(error) = volume.sync_error {
        let fix =
            format!("correct its source or that source's Secret; it is tried again by itself, and pods see {held}");
        findings.fault(subject, format!("its sync fails: {error}"), fix);
    }
}

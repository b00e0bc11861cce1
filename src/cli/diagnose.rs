//! `cistern explain` and `cistern doctor`.

use anyhow::{Result, ensure};

use super::{
    args::{ClusterArgs, commands::DoctorArgs},
    console::{self, Colour, harmless, paint},
    setup,
};
use crate::{
    model::diagnosis::{Finding, Findings, Verdict},
    node::doctor::{Doctor, Setting},
};

pub async fn explain(cluster: &ClusterArgs, claim: &str) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    show(&Box::pin(crate::admin::explain::explain(&client, &*store, &setup::claim_name(&client, claim)?)).await?)
}

pub async fn doctor(cluster: &ClusterArgs, args: DoctorArgs) -> Result<()> {
    let DoctorArgs { config, node_id, installation, kubelet_dir, host_lvm, standalone } = args;
    let node = node_id.map_or_else(setup::host_name, Ok)?;
    let pools = config.map(|file| setup::read_config(&file, &node)).transpose()?;
    let setting = match (standalone, host_lvm) {
        (true, _) => Setting::Standalone,
        (_, true) => Setting::InPod,
        _ => Setting::BeforeInstalling,
    };
    // A node's host often has no kubeconfig.
    let client = if standalone { None } else { cluster.connect().await.ok() };
    show(&Doctor { setting, installation, kubelet_dir, pools, client }.examine().await)
}

/// A fault shows in the exit status too.
fn show(findings: &Findings) -> Result<()> {
    for Finding { verdict, subject, text, fix } in &findings.0 {
        let word = match verdict {
            Verdict::Sound => paint("ok  ", Some(Colour::Green)),
            Verdict::Notice => paint("note", Some(Colour::Yellow)),
            Verdict::Fault => paint("FAIL", Some(Colour::Red)),
        };
        console::say(format_args!("{word}  {}: {}", harmless(subject), harmless(text)))?;
        fix.iter().try_for_each(|fix| console::say(format_args!("      -> {}", harmless(fix))))?;
    }
    let faults = findings.faults();
    ensure!(faults == 0, "{faults} {} found", if faults == 1 { "fault was" } else { "faults were" });
    console::say("No fault was found.")
}

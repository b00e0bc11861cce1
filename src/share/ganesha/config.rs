//! Ganesha's configuration. Nothing that a tenant wrote goes into it.

use super::{
    layout::{Layout, SNAPSHOT_DIRECTORY},
    snapshots::Snapshot,
};
use crate::model::{
    export_policy::{ExportRule, Squash},
    share::NFS_PORT,
};

/// What clients are told, whichever device the volume is on.
pub const FILESYSTEM_ID: (u64, u64) = (3157, 1);

/// With NLM off, the grace period ends as soon as every client has reclaimed its locks.
/// Loopback is admitted for the probe.
pub fn render(name: &str, layout: &Layout, rules: &[ExportRule]) -> String {
    let (data, recovery, (major, minor)) = (layout.data.display(), layout.recovery.display(), FILESYSTEM_ID);
    let clients = rules.iter().map(client).collect::<Vec<_>>().join("\n    ");
    format!(
        r#"NFS_CORE_PARAM {{
    NFS_Port = {NFS_PORT}; Protocols = 4; Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false;
}}
NFS_KRB5 {{ Active_krb5 = false; }}
NFSV4 {{
    Server_Scope = "{name}"; Server_Owner = "{name}"; Only_Numeric_Owners = true;
    RecoveryBackend = fs; RecoveryRoot = "{recovery}"; Lease_Lifetime = 60; Grace_Period = 90;
}}
EXPORT {{
    Export_Id = 1; Path = "{data}"; Pseudo = "/"; Filesystem_Id = {major}.{minor};
    Protocols = 4; Transports = TCP; SecType = sys; Squash = No_Root_Squash; Access_Type = None;
    FSAL {{ Name = VFS; }}
    CLIENT {{ Clients = 127.0.0.1; Protocols = 4; Access_Type = RO; }}
    {clients}
}}
"#
    )
}

/// Those who may mount the share may read its snapshots, as the same users.
pub fn render_snapshots(snapshots: &[Snapshot], rules: &[ExportRule]) -> String {
    let readers = rules.iter().map(|rule| client(&ExportRule { read_only: true, ..rule.clone() }));
    let readers = readers.collect::<Vec<_>>().join("\n    ");
    let export = |id: u16, path: &str, pseudo: &str, fsal: &str| {
        format!(
            r#"EXPORT {{
    Export_Id = {id}; Path = "{path}"; Pseudo = "{pseudo}"; Filesystem_Id = {major}.{id};
    Protocols = 4; Transports = TCP; SecType = sys; Access_Type = None;
    FSAL {{ Name = {fsal}; }}
    {readers}
}}
"#,
            major = FILESYSTEM_ID.0
        )
    };
    let directory = format!("/{SNAPSHOT_DIRECTORY}");
    let each = snapshots
        .iter()
        .flat_map(Snapshot::exports)
        .map(|(id, name, data)| export(id, &data.to_string_lossy(), &format!("{directory}/{name}"), "VFS"));
    std::iter::once(export(2, &directory, &directory, "PSEUDO")).chain(each).collect()
}

fn client(rule: &ExportRule) -> String {
    // Ganesha's parser takes no prefix of three digits.
    let networks: Vec<String> = rule.networks.iter().map(|network| network.to_string().replace("/128", "")).collect();
    let (networks, access) = (networks.join(", "), if rule.read_only { "RO" } else { "RW" });
    let squash = match rule.squash {
        Squash::None => "No_Root_Squash",
        Squash::Root => "Root_Squash",
        Squash::All => "All_Squash",
    };
    let [uid, gid] = [rule.anonymous_uid, rule.anonymous_gid].map(|id| id.unwrap_or(65534));
    format!(
        "CLIENT {{ Clients = {networks}; Protocols = 4; Access_Type = {access}; Squash = {squash}; \
         Anonymous_Uid = {uid}; Anonymous_Gid = {gid}; }}"
    )
}

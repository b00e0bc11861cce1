//! Ganesha's configuration. Nothing that a tenant wrote goes into it.

use std::path::{Path, PathBuf};

use super::{layout::SNAPSHOT_DIRECTORY, snapshots::Snapshot};
use crate::model::{
    export_policy::Squash,
    share::{NFS_PORT, RUN_DIRECTORY},
    share_clients::Admission,
};

/// The filesystem id that clients see, whichever device the volume is on.
pub const FILESYSTEM_ID: (u64, u64) = (3157, 1);

/// Where Ganesha lists the clients that may reclaim locks.
pub const RECOVERY_DIRECTORY: &str = "/run/ganesha/recovery";

pub fn file() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("ganesha.conf")
}

/// Renders the server's settings and the share's own export.
///
/// With NLM off, the grace period ends as soon as every client has reclaimed its locks.
/// Loopback is admitted for the readiness check.
pub fn render(name: &str, data: &Path, rules: &[Admission]) -> String {
    let (data, (major, minor)) = (data.display(), FILESYSTEM_ID);
    let clients =
        rules.iter().map(|admission| client(admission, admission.rule.read_only)).collect::<Vec<_>>().join("\n    ");
    format!(
        r#"NFS_CORE_PARAM {{
    NFS_Port = {NFS_PORT}; Protocols = 4; Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false;
}}
NFS_KRB5 {{ Active_krb5 = false; }}
NFSV4 {{
    Server_Scope = "{name}"; Server_Owner = "{name}"; Only_Numeric_Owners = true;
    RecoveryBackend = fs; RecoveryRoot = "{RECOVERY_DIRECTORY}"; Lease_Lifetime = 60; Grace_Period = 90;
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

/// Renders the exports under `.snapshot`. Clients that may mount the share may read its snapshots, as the same users.
pub fn render_snapshots(snapshots: &[Snapshot], rules: &[Admission]) -> String {
    let readers = rules.iter().map(|admission| client(admission, true));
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
    let each = snapshots.iter().map(|Snapshot { export_id, name, data, .. }| {
        export(*export_id, &data.to_string_lossy(), &format!("{directory}/{name}"), "VFS")
    });
    std::iter::once(export(2, &directory, &directory, "PSEUDO")).chain(each).collect()
}

/// Renders one rule, and requires a privileged port of nodes.
/// On a node, only the kernel and root can connect from a privileged port, and NAT keeps the two kinds of port apart.
fn client(Admission { rule, is_for_nodes }: &Admission, read_only: bool) -> String {
    let networks = rule.networks.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let access = if read_only { "RO" } else { "RW" };
    let squash = match rule.squash {
        Squash::None => "No_Root_Squash",
        Squash::Root => "Root_Squash",
        Squash::All => "All_Squash",
    };
    let [uid, gid] = [rule.anonymous_uid, rule.anonymous_gid].map(|id| id.unwrap_or(65534));
    format!(
        "CLIENT {{ Clients = {networks}; Protocols = 4; Access_Type = {access}; Squash = {squash}; \
         Anonymous_Uid = {uid}; Anonymous_Gid = {gid}; PrivilegedPort = {is_for_nodes}; }}"
    )
}

//! Ganesha's configuration. Nothing that a tenant wrote goes into it.

use super::layout::Layout;
use crate::{model::share::NFS_PORT, share::clients::Clients};

/// What clients are told, whichever device the volume is on.
pub const FILESYSTEM_ID: (u64, u64) = (3157, 1);

/// With NLM off, the grace period ends as soon as every client has reclaimed its locks.
/// Loopback is admitted for the probe.
pub fn render(name: &str, layout: &Layout, clients: &Clients) -> String {
    let (data, recovery, (major, minor)) = (layout.data.display(), layout.recovery.display(), FILESYSTEM_ID);
    let admitted: Vec<String> = std::iter::once("127.0.0.1".into()).chain(clients.hosts_and_networks()).collect();
    let admitted = admitted.join(", ");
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
    CLIENT {{ Clients = {admitted}; Protocols = 4; Access_Type = RW; }}
}}
"#
    )
}

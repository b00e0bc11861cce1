//! A share's NFS server and its Service.

use std::net::IpAddr;

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Service};
use serde_json::{Value, json};

use super::{
    Shares, access,
    clients::Clients,
    key::Key,
    object::text,
    workload::{SERVER, labels, stateful_set},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::error::ApiError,
    model::{error::ModelError, node::node_topology, settings::Settings, share::NFS_PORT},
    pods::share_server::{READY_PORT, RUN_DIRECTORY, handles::CACHE_DIRECTORY},
};

/// To act as each client's user, and to open files by their handles.
const CAPABILITIES: [&str; 9] =
    ["CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "MKNOD", "SETGID", "SETUID", "SYS_RESOURCE"];

const SNAPSHOTS: &str = "/snapshots";

/// It serves the claim of the share's name in Cistern's namespace.
pub struct Server<'a> {
    pub key: &'a Key,
    pub image: &'a str,
    /// Where the volume is, if its PersistentVolume does not say.
    pub node: Option<&'a str>,
    pub adopt: bool,
    pub settings: &'a Settings,
}

impl Shares {
    /// Clients are mounted by address, so a Service that was lost is made again with the one that it had.
    pub(super) async fn address(&self, key: &Key, had: Option<IpAddr>) -> Result<IpAddr> {
        let service = self.own::<Service>(key.name());
        let address = match service.get().await? {
            Some(found) => text(&found["spec"]["clusterIP"]).parse().ok(),
            None => had,
        };
        let labels = labels(key, SERVER);
        let ports = json!([{"name": "nfs", "port": NFS_PORT, "protocol": "TCP"}]);
        let spec = json!({"clusterIP": address, "selector": labels, "ports": ports});
        let applied =
            service.apply(json!({"metadata": {"labels": labels}, "spec": spec})).await.map_err(
                |error| match error {
                    ControllerError::Api(ApiError::Failed { cause, .. })
                        if cause.to_string().contains("already allocated") =>
                    {
                        ModelError::wrong_use(
                            key,
                            format!("another Service has its address ({cause}); delete that one"),
                        )
                        .into()
                    }
                    other => other,
                },
            )?;
        Ok(text(&applied["spec"]["clusterIP"])
            .parse()
            .map_err(|error| ApiError::unreadable(format!("the address of {service}"), error))?)
    }

    /// Says whether it is ready.
    pub(super) async fn run_server(&self, server: &Server<'_>) -> Result<bool> {
        let manifest = stateful_set(&self.config, server.key, SERVER, self.server_pod(server));
        Ok(self.own::<StatefulSet>(server.key.name()).apply(manifest).await?["status"]["readyReplicas"] == 1)
    }

    pub(super) async fn remove_server(&self, key: &Key) -> Result<()> {
        self.own::<StatefulSet>(key.name()).remove().await?;
        self.own::<Service>(key.name()).remove().await
    }

    fn server_pod(&self, Server { key, image, node, adopt, settings }: &Server) -> Value {
        let (name, clients) = (key.name(), format!("/etc/cistern/{}", Clients::KEY));
        let command = ["cistern", "serve-share", "--name", &name, "--volume", "/volume", "--clients", &clients];
        let mut command: Vec<String> =
            command.into_iter().chain(adopt.then_some("--adopt")).map(String::from).collect();
        command.extend(settings.root_mode.map(|mode| format!("--mode={mode:o}")));
        command.extend(settings.export_policy.as_ref().map(|policy| format!("--policy={policy}")));
        command.extend(settings.snapshot_directory.then(|| format!("--snapshots={SNAPSHOTS}")));
        let mut mounts = vec![
            json!({"name": "volume", "mountPath": "/volume"}),
            json!({"name": "clients", "mountPath": "/etc/cistern"}),
            json!({"name": "run", "mountPath": RUN_DIRECTORY}),
            json!({"name": "run", "mountPath": CACHE_DIRECTORY}),
            // Ganesha tries a lock there, to see which kind it can use.
            json!({"name": "run", "mountPath": "/tmp"}),
        ];
        let mut volumes = vec![
            json!({"name": "volume", "persistentVolumeClaim": {"claimName": name}}),
            json!({"name": "clients", "configMap": {"name": access::NAME}}),
            json!({"name": "run", "emptyDir": {"medium": "Memory"}}),
        ];
        if settings.snapshot_directory {
            // The node's agent mounts them there while the server runs.
            let path = format!("{}/{key}", self.config.snapshot_dir);
            volumes.push(json!({"name": "snapshots", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}));
            mounts.push(json!({"name": "snapshots", "mountPath": SNAPSHOTS, "mountPropagation": "HostToContainer"}));
        }
        let container = json!({
            "name": "ganesha",
            "image": image,
            "command": command,
            "ports": [{"name": "nfs", "containerPort": NFS_PORT, "protocol": "TCP"}],
            "startupProbe": {"tcpSocket": {"port": READY_PORT}, "periodSeconds": 1, "failureThreshold": 180},
            "resources": self.config.pods.server_resources,
            // Some runtimes' default profile allows name_to_handle_at only with SYS_ADMIN.
            "securityContext": {"capabilities": {"add": CAPABILITIES}, "seccompProfile": {"type": "Unconfined"}},
            "volumeMounts": mounts,
        });
        json!({"spec": {
            "containers": [container],
            // A confined container may not make the device nodes that pin file handles, nor read snapshots' old labels.
            "securityContext": {"seLinuxOptions": {"type": "spc_t"}},
            // No quota limits how many shared volumes a tenant has, so their servers may not push out other pods.
            "priorityClassName": node.map(|_| &self.config.pods.server_priority_class_name),
            "nodeSelector": node.map(node_topology),
            // It can run nowhere else, and the pods of a node that is being drained need it in order to unmount.
            "tolerations": node.map(|_| json!([{"operator": "Exists"}])),
            "volumes": volumes,
        }})
    }
}

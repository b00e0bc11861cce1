//! The StatefulSet and the Service of a share's NFS server.

use std::net::IpAddr;

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{
            Capabilities, ConfigMapVolumeSource, Container, ContainerPort, EmptyDirVolumeSource, HostPathVolumeSource,
            PodSecurityContext, PodSpec, Probe, SELinuxOptions, SecurityContext, Service, ServicePort, ServiceSpec,
            TCPSocketAction, Toleration, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::Value;

use super::{
    access,
    cluster::{self, Cluster, Component},
    config::ShareConfig,
    workload::{Workload, claim_volume, mount, seccomp_profile, volume},
};
use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        error::ModelError,
        node::node_topology,
        settings::Settings,
        share::{BLKID_DIRECTORY, NFS_PORT, READY_PORT, RUN_DIRECTORY},
        share_clients::Clients,
        share_key::ShareKey,
    },
};

/// What Ganesha needs to act as each client's user, and to open files by their handles.
const CAPABILITIES: [&str; 9] =
    ["CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "MKNOD", "SETGID", "SETUID", "SYS_RESOURCE"];

const SNAPSHOTS: &str = "/snapshots";

/// Applies the share's Service, and returns its address.
/// Clients have mounted by address, so a Service that was lost is made again with the one that it `had`.
pub async fn ensure_service(cluster: &Cluster, key: &ShareKey, had: Option<IpAddr>) -> Result<IpAddr> {
    let cluster_ip = |service: Service| service.spec.and_then(|spec| spec.cluster_ip).unwrap_or_default().parse();
    let service = cluster.own::<Service>(key.name());
    let address: Option<IpAddr> = service.get().await?.map_or(had, |found| cluster_ip(found).ok());
    let port = ServicePort {
        name: Some("nfs".into()),
        port: NFS_PORT.into(),
        protocol: Some("TCP".into()),
        ..ServicePort::default()
    };
    let spec = ServiceSpec {
        cluster_ip: address.map(|address| address.to_string()),
        selector: Some(Component::Server.labels(key)),
        ports: Some(vec![port]),
        ..ServiceSpec::default()
    };
    match service.apply(Service { metadata: Component::Server.metadata(key), spec: Some(spec), status: None }).await {
        Err(ApiError::Failed { cause, .. }) if cause.to_string().contains("already allocated") => {
            let problem = format!("another Service has its address ({cause}); delete that one");
            Err(ModelError::wrong_use(key, problem).into())
        }
        applied => cluster_ip(applied?)
            .map_err(|error| ApiError::unreadable(format!("the address of {service}"), error).into()),
    }
}

/// Deletes the server, and once its pod has ended the Service.
pub async fn remove(cluster: &Cluster, key: &ShareKey) -> Result<()> {
    cluster::remove(&cluster.own::<StatefulSet>(key.name())).await?;
    cluster::remove(&cluster.own::<Service>(key.name())).await
}

/// A server, which exports the claim of the share's name in Cistern's namespace.
pub struct Server<'a> {
    pub key: &'a ShareKey,
    pub image: &'a str,
    /// The node that has the volume, if the PersistentVolume does not say.
    pub node: Option<&'a str>,
    /// Whether files that are on the volume before it is first served become the share's.
    pub adopt: bool,
    pub settings: &'a Settings,
}

impl Server<'_> {
    /// Applies the StatefulSet, and returns whether its pod is ready.
    pub async fn ensure(&self, cluster: &Cluster, config: &ShareConfig) -> Result<bool, ApiError> {
        let applied = cluster.own::<StatefulSet>(self.key.name()).apply_json(self.manifest(config)).await?;
        Ok(applied.status.and_then(|status| status.ready_replicas) == Some(1))
    }

    fn manifest(&self, config: &ShareConfig) -> Value {
        let tolerate_all = Toleration { operator: Some("Exists".into()), ..Toleration::default() };
        let pod = PodSpec {
            // A confined container may not make the device nodes that pin file handles, nor read snapshots' old labels.
            security_context: Some(PodSecurityContext {
                se_linux_options: Some(SELinuxOptions { type_: Some("spc_t".into()), ..SELinuxOptions::default() }),
                ..PodSecurityContext::default()
            }),
            node_selector: self.node.map(node_topology),
            // The server can run on no other node, and the pods of a node that is being drained need it to unmount.
            tolerations: self.node.map(|_| vec![tolerate_all]),
            volumes: Some(self.volumes(&config.snapshot_dir)),
            ..PodSpec::default()
        };
        let workload = Workload {
            component: Component::Server,
            annotations: None,
            pod,
            container: self.container(),
            resources: &config.pods.server_resources,
            // No quota limits how many shared volumes a tenant has, so their servers may not push out other pods.
            priority_class: self.node.map(|_| &config.pods.server_priority_class_name),
        };
        workload.into_manifest(self.key, &config.pods)
    }

    fn container(&self) -> Container {
        let mut mounts = vec![
            mount("volume", "/volume"),
            mount("clients", "/etc/cistern"),
            mount("run", RUN_DIRECTORY),
            mount("run", BLKID_DIRECTORY),
            // Ganesha tries a lock in /tmp, to see which kind it can use.
            mount("run", "/tmp"),
        ];
        if self.settings.snapshot_directory {
            // The node's agent mounts snapshots while the server runs.
            let mount_propagation = Some("HostToContainer".into());
            mounts.push(VolumeMount { mount_propagation, ..mount("snapshots", SNAPSHOTS) });
        }
        Container {
            name: "ganesha".into(),
            image: Some(self.image.into()),
            command: Some(self.command()),
            ports: Some(vec![ContainerPort {
                name: Some("nfs".into()),
                container_port: NFS_PORT.into(),
                protocol: Some("TCP".into()),
                ..ContainerPort::default()
            }]),
            startup_probe: Some(Probe {
                tcp_socket: Some(TCPSocketAction { port: IntOrString::Int(READY_PORT.into()), host: None }),
                period_seconds: Some(1),
                failure_threshold: Some(180),
                ..Probe::default()
            }),
            security_context: Some(SecurityContext {
                capabilities: Some(Capabilities { add: Some(CAPABILITIES.map(String::from).into()), drop: None }),
                // Some runtimes' default profile allows name_to_handle_at only with SYS_ADMIN.
                seccomp_profile: Some(seccomp_profile("Unconfined")),
                ..SecurityContext::default()
            }),
            volume_mounts: Some(mounts),
            ..Container::default()
        }
    }

    fn command(&self) -> Vec<String> {
        let (name, clients) = (self.key.name(), format!("/etc/cistern/{}", Clients::KEY));
        let command = ["cistern", "serve-share", "--name", &name, "--volume", "/volume", "--clients", &clients];
        let mut command = Vec::from(command.map(String::from));
        command.extend(self.adopt.then(|| "--adopt".into()));
        command.extend(self.settings.root_mode.map(|mode| format!("--mode={mode:o}")));
        command.extend(self.settings.export_policy.as_ref().map(|policy| format!("--policy={policy}")));
        command.extend(self.settings.snapshot_directory.then(|| format!("--snapshots={SNAPSHOTS}")));
        command
    }

    fn volumes(&self, snapshot_dir: &str) -> Vec<Volume> {
        let clients = ConfigMapVolumeSource { name: access::NAME.into(), ..ConfigMapVolumeSource::default() };
        let tmpfs = EmptyDirVolumeSource { medium: Some("Memory".into()), ..EmptyDirVolumeSource::default() };
        let mut volumes = vec![
            claim_volume("volume", self.key.name()),
            Volume { config_map: Some(clients), ..volume("clients") },
            Volume { empty_dir: Some(tmpfs), ..volume("run") },
        ];
        if self.settings.snapshot_directory {
            let path = format!("{snapshot_dir}/{}", self.key);
            let host_path = HostPathVolumeSource { path, type_: Some("DirectoryOrCreate".into()) };
            volumes.push(Volume { host_path: Some(host_path), ..volume("snapshots") });
        }
        volumes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use uuid::Uuid;

    use super::*;
    use crate::kube::object::drop_nulls;

    /// A difference here would restart every server at an upgrade.
    #[test]
    fn the_template_stays_as_it_is() {
        let config = "{image: own, pods: {tolerations: [], serverResources: {limits: {cpu: 1}}}}";
        let (config, key) = (ShareConfig::parse(config).unwrap(), ShareKey::Declared(Uuid::nil()));
        let server = Server { key: &key, image: "own", node: None, adopt: false, settings: &Settings::default() };
        let (mut manifest, name) = (server.manifest(&config), key.name());
        drop_nulls(&mut manifest);
        let container = json!({
            "name": "ganesha",
            "image": "own",
            "command": [
                "cistern", "serve-share", "--name", name, "--volume", "/volume", "--clients", "/etc/cistern/clients1.json",
            ],
            "ports": [{"name": "nfs", "containerPort": 12049, "protocol": "TCP"}],
            "startupProbe": {"tcpSocket": {"port": 12050}, "periodSeconds": 1, "failureThreshold": 180},
            "resources": {"limits": {"cpu": 1}},
            "securityContext": {
                "capabilities": {"add": CAPABILITIES, "drop": ["ALL"]},
                "seccompProfile": {"type": "Unconfined"},
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "volume", "mountPath": "/volume"},
                {"name": "clients", "mountPath": "/etc/cistern"},
                {"name": "run", "mountPath": "/run/ganesha"},
                {"name": "run", "mountPath": "/run/blkid"},
                {"name": "run", "mountPath": "/tmp"},
            ],
        });
        let pod = json!({
            "containers": [container],
            "serviceAccountName": "cistern-share-server",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 10,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "securityContext": {"seLinuxOptions": {"type": "spc_t"}, "seccompProfile": {"type": "RuntimeDefault"}},
            "tolerations": [],
            "volumes": [
                {"name": "volume", "persistentVolumeClaim": {"claimName": name}},
                {"name": "clients", "configMap": {"name": "cistern-share-clients"}},
                {"name": "run", "emptyDir": {"medium": "Memory"}},
            ],
        });
        let labels = json!({"cistern.dev/share": name, "app.kubernetes.io/component": "share-server"});
        assert_eq!(manifest["spec"]["template"], json!({"metadata": {"labels": labels}, "spec": pod}));
    }
}

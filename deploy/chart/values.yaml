global:
  # Replaces the registry in the name of every image: Cistern's, also for shares and syncs, and the sidecars'.
  imageRegistry: ""

# Cistern's image. A packaged chart names the one of its release.
image:
  repository: localhost/cistern
  tag: ""  # the chart's appVersion
  digest: ""  # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Marks storage as this installation's. Never change it once volumes exist.
installation: default

# Each node's pools, as in docs/pools.md. With none, the nodes serve NFS only.
# A node that lacks a pool's volume group reports no room in it.
pools: []
#  - {name: fast, type: lvm-thin, volumeGroup: vg0, thinPool: pool, default: true}
#  - {name: bulk, type: lvm, volumeGroup: bulk, deviceSelector: {rotational: true, minSize: 1Ti}}

# By node name, the pools that a node has instead of those above.
nodePools: {}
#  big-1: [{name: fast, type: lvm-thin, volumeGroup: nvme, thinPool: pool}]
#  diskless-1: []

# Every class takes name, parameters, labels and annotations.
# These also take default, reclaimPolicy, mountOptions, volumeBindingMode and allowedTopologies.
storageClasses: []
#  - {name: fast, parameters: {pool: fast}, default: true}
#  - {name: shared, parameters: {pool: fast, readWriteMany: "true"}}
#  - {name: nfs, parameters: {server: nas.example, share: /export}, mountOptions: [vers=4.2]}

# These also take default and deletionPolicy, and need the snapshot CRDs. A class with a backupTarget retains by default.
volumeSnapshotClasses: []
#  - {name: cistern, default: true}
#  - {name: backup, parameters: {backupTarget: offsite}}

# Where backups go, as in docs/backups.md. Each Secret is in Cistern's namespace, and has accessKey, secretKey and password.
# These also take region, readOnly, bandwidth and nodeSecretName.
backupTargets: []
#  - {name: offsite, repository: "s3:https://s3.example/bucket/cistern", secretName: cistern-backups}

# I/O limits and numbers of replicas, which need Kubernetes 1.34.
volumeAttributesClasses: []
#  - {name: slow, parameters: {writeBandwidth: 10Mi, readIops: 500}}

# Snapshots begin to work once the cluster has the snapshot CRDs and controller, which the chart does not install.
snapshots:
  enabled: true
  # Needs the group snapshot CRDs too, and the controller's feature gate CSIVolumeGroupSnapshot.
  groups: false

# Changed block tracking for backup tools, through the csi-snapshot-metadata sidecar. It needs that project's
# SnapshotMetadataService CRD, and a certificate for cistern-snapshot-metadata.NAMESPACE.svc; see docs/transfers.md.
snapshotMetadata:
  enabled: false
  tlsSecret: ""  # of type kubernetes.io/tls
  caCert: ""  # in PEM

# Copies, moves and mirrors between nodes. Each node's agent then listens on the node's own address.
transfers:
  enabled: true
  port: 9809
  rate: ""  # the most bytes a second for each, such as 200Mi

# Synchronous copies on several nodes, for classes with the parameter replicas; see docs/replicas.md.
# The agents then load kernel modules, and listen on the nodes' own addresses. It needs transfers.
replicas:
  enabled: false
  port: 9811
  resyncRate: 200Mi  # the most bytes a second for each volume's resync or scrub
  replaceAfter: 10m  # how long a leg may be away before another node gets one
  scrubInterval: 720h

encryption:
  # Has kubelet repeat each pod's mounts about once a minute, which is how a changed passphrase reaches a running pod's
  # volume. Without it, a passphrase changes only when the volume is next mounted.
  rotateWhileRunning: true

# The NFS servers that Cistern runs, for ReadWriteMany claims and for shared volumes.
shares:
  # Admitted besides the nodes' own addresses, for a network plugin that gives the nodes' connections another.
  clientNetworks: []
  resources:
    requests: {cpu: 10m, memory: 128Mi}
  priorityClassName: system-cluster-critical  # for those of claims only

# What the author of a SharedVolume or a ClusterSharedVolume may ask for.
sharedVolumes:
  serverImages: []  # built on Cistern's own
  externalServers: []
  #  - {server: nas.example, path: /export/shared, mountOptions: [vers=4.2]}
  tolerations: []  # of their servers and syncs

# Gives pods the shared volumes that their annotations name, and a preference for the nodes that have their replicas.
# It lets the controller make claims in every namespace.
webhook:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 16Mi}
  podAnnotations: {}
  podLabels: {}
  affinity: {}
  # While these three are empty, the controller's apply.
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# Fills shared volumes from their sources. It lets the controller read any Secret by name.
sync:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 1Gi}

# See docs/tenants.md.
tenants:
  # The most that each namespace may cause to be stored, such as 500Gi, unless a ResourceQuota gives it its own allowance.
  allowance: ""
  # Adds Cistern's namespaced resources to the roles view, edit and admin.
  roles: true
  # Lets edit and admin make SharedVolumes too. Only an allowance limits those, and no ResourceQuota.
  sharedVolumes: false

# When a Node is deleted, delete its local claims and their pods, so that StatefulSets start again elsewhere
# with empty volumes. Leave it off if nodes are ever deleted and return with their disks.
nodeFinalize: false

# How long storage that never reached a user may lie without a record before it is removed.
orphanGrace: 1h

# Levels in the form of RUST_LOG.
logLevel: warn,cistern=info
logFormat: text  # or json

# Lets each node's agent write only its own node's records.
admissionPolicy:
  enabled: true

# See docs/monitoring.md. The first two need the Prometheus operator's CRDs, and the labels that your Prometheus selects.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # Keep these above the longest interval of your backups, mirrors and syncs.
    backupAgeSeconds: 93600
    mirrorLagSeconds: 3600
    syncLagSeconds: 3600
    # Where the alerts' links lead. A packaged chart names the page of its release.
    runbookUrl: docs/runbooks.md
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

controller:
  replicas: 2
  metricsPort: 9808  # 0 for none, and then no probes
  resources:
    requests: {cpu: 10m, memory: 64Mi}  # and about 4Mi for each 1,000 volumes
  podAnnotations: {}
  podLabels: {}
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical

node:
  kubeletDir: /var/lib/kubelet
  metricsPort: 9810  # on the host's network; 0 for none, and then no probes
  # How often the fill and the I/O of volumes are sampled. A busy node writes its report that often.
  sampleInterval: 10s
  # Labels of Nodes for allowedTopologies to use: example.com/rack becomes csi.cistern.dev/rack.
  topologyLabels: []
  # Holds the format marks. It must survive reboots.
  stateDir: /var/lib/cistern/state
  resources:
    requests: {cpu: 10m, memory: 64Mi}  # with two lvm shells
  updateStrategy: {}  # the DaemonSet's. A node has room for one agent, so there is no maxSurge
  podAnnotations: {}
  podLabels: {}
  affinity: {}
  nodeSelector: {}
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical

sidecars:
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  provisioner:
    image: registry.k8s.io/sig-storage/csi-provisioner:v6.3.0
    extraArgs: []
  resizer:
    image: registry.k8s.io/sig-storage/csi-resizer:v2.2.0
    extraArgs: []
  snapshotter:
    image: registry.k8s.io/sig-storage/csi-snapshotter:v8.6.0
    extraArgs: []
  snapshotMetadata:
    image: registry.k8s.io/sig-storage/csi-snapshot-metadata:v1.1.0
    extraArgs: []

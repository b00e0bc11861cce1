# Every switch on, every key of a pool, and every list filled.
global: {ofAParentChart: true}
imagePullSecrets: [{name: registry}]
pools:
  - {name: fast, type: lvm-thin, volumeGroup: vg0, thinPool: pool, overprovisionRatio: 1.5, trimInterval: never, default: true}
  - {name: safe, type: lvm, volumeGroup: vg1, raid: 10, stripes: 2, spare: 1.5Gi, devices: [/dev/disk/by-id/A]}
  - {name: found, type: lvm, volumeGroup: vg2, deviceSelector: {paths: [/dev/sd*], minSize: 1Ti, maxSize: 4398046511104, rotational: false, model: ST*}}
  - {name: scratch, type: file, path: /srv/common, capacity: 107374182400, trimInterval: 30m}
nodePools:
  big.example:
    - {name: quoted, type: lvm, volumeGroup: vg1, raid: "10", stripes: "2", spare: "1024"}
    - {name: scratch, type: file, path: /srv/common/, overprovisionRatio: "2"}
    - {name: more, type: file, path: /srv/big}
  diskless: []
storageClasses:
  - name: fast
    parameters: {pool: fast, FSTYPE: xfs, csi.storage.k8s.io/fstype: xfs}
    default: true
    reclaimPolicy: Retain
    volumeBindingMode: Immediate
    mountOptions: [noatime]
    labels: {tier: gold}
    annotations: {example.com/owner: storage}
    allowedTopologies: [{matchLabelExpressions: [{key: csi.cistern.dev/zone, values: [a, b]}]}]
volumeSnapshotClasses:
  - {name: usual, default: true}
  - {name: kept, deletionPolicy: Retain, parameters: {allowInconsistentCopy: "true"}, labels: {velero.io/csi-volumesnapshot-class: "true"}}
  - {name: backup, parameters: {backupTarget: offsite}}
backupTargets:
  - {name: offsite, repository: "s3:https://s3.example/bucket/a", region: eu-west-1, secretName: keys, nodeSecretName: lesser.keys, bandwidth: 10485760}
  - {name: again, repository: "s3:s3.example/bucket/b", secretName: keys, nodeSecretName: lesser.keys, readOnly: true}
volumeAttributesClasses:
  - {name: slow, parameters: {writeBandwidth: 10485760, readIops: "500"}, annotations: {example.com/owner: storage}}
snapshots: {groups: true}
snapshotMetadata: {enabled: true, tlsSecret: metadata-tls, caCert: a certificate}
transfers: {port: "9909", rate: 209715200}
replicas: {enabled: true, port: "9911", resyncRate: 104857600, replaceAfter: 30m, scrubInterval: 168h}
shares: {clientNetworks: [192.0.2.0/24]}
sharedVolumes:
  serverImages: [example.com/server:1]
  externalServers: [{server: nas.example, path: /export, mountOptions: [vers=4.2]}]
  tolerations: [{key: storage, operator: Equal, value: "yes", effect: NoExecute, tolerationSeconds: 60}]
sync: {enabled: true}
nodeFinalize: true
logFormat: json
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}, syncLagSeconds: "1800"}
  dashboard: {enabled: true}
controller:
  replicas: "3"
  resources: {limits: {cpu: 1}}
  podLabels: {of: controller, app.kubernetes.io/component: other}
  podAnnotations: {of: controller}
  nodeSelector: {of: controller}
  tolerations: [{key: controller, operator: Exists}]
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, podAffinityTerm: {topologyKey: controller, labelSelector: {matchLabels: {a: b}}, matchLabelKeys: [c]}}
node:
  metricsPort: "9910"
  topologyLabels: [example.com/rack]
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  podLabels: {of: node}
  podAnnotations: {of: node}
  nodeSelector: {of: node}
  tolerations: [{key: node, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: node, operator: Exists}]}]}
webhook:
  podLabels: {of: webhook}
  podAnnotations: {of: webhook}
  nodeSelector: {of: webhook}
  tolerations: [{key: webhook, operator: Exists}]
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: webhook, namespaces: [a], labelSelector: {}}]

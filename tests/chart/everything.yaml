# Every switch on, every key of a pool, and every list filled.
global: {ofAParentChart: true}
imagePullSecrets: [{name: registry}]
pools:
  - {name: fast, type: lvm-thin, volumeGroup: vg0, thinPool: pool, overprovisionRatio: 1.5, trimInterval: never, default: true}
  - {name: safe, type: lvm, volumeGroup: vg1, raid: 10, stripes: 2, spare: 1.5Gi, devices: [/dev/disk/by-id/A]}
  - {name: scratch, type: file, path: /srv/common, capacity: 107374182400, trimInterval: 30m}
nodePools:
  big.example:
    - {name: quoted, type: lvm, volumeGroup: vg1, raid: "10", stripes: "2", spare: "1024"}
    - {name: scratch, type: file, path: /srv/common/, overprovisionRatio: "2"}
    - {name: more, type: file, path: /srv/big}
  diskless: []
storageClasses:
  - {name: fast, parameters: {pool: fast}, default: true, reclaimPolicy: Retain, volumeBindingMode: Immediate, mountOptions: [noatime]}
snapshots: {groups: true}
snapshotMetadata: {enabled: true, tlsSecret: metadata-tls, caCert: a certificate}
transfers: {port: "9909", rate: 209715200}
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
controller: {replicas: "3", resources: {limits: {cpu: 1}}}
node: {metricsPort: "9910", topologyLabels: [example.com/rack], nodeSelector: {disks: "yes"}}

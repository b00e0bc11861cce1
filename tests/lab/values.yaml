# install_chart puts the first node's address in the place of 10.77.0.2.
pools:
  - {name: thin, type: lvm-thin, volumeGroup: thin, thinPool: pool, default: true}
  - {name: thick, type: lvm, volumeGroup: thick}
  - {name: file, type: file, path: /var/lib/cistern/files, capacity: 4Gi}
storageClasses:
  - {name: thin, parameters: {pool: thin, fsType: xfs, readWriteMany: "true"}}
  - {name: thick, parameters: {pool: thick, readWriteMany: "true"}, mountOptions: [noatime]}
  - {name: file, parameters: {pool: file, fsType: btrfs}}
  - {name: nfs3, parameters: {server: 10.77.0.2, share: /srv/nfs}, mountOptions: [vers=3]}
  - {name: nfs4, parameters: {server: 10.77.0.2, share: /srv/nfs}, mountOptions: [vers=4.2]}
snapshots: {groups: true}
sync: {enabled: true}
# It must outlive the second node.
controller: {nodeSelector: {kubernetes.io/hostname: node-1}}
webhook: {replicas: 1}
sharedVolumes:
  externalServers: [{server: 10.77.0.2, path: /srv/nfs, mountOptions: [vers=4.2]}]
# An emulated guest under load can miss a lease's renewal.
sidecars:
  provisioner:
    extraArgs: [--leader-election-lease-duration=25s, --leader-election-renew-deadline=20s]
  resizer:
    extraArgs: &patient [--leader-election-lease-duration=2m, --leader-election-renew-deadline=90s, --leader-election-retry-period=8s]
  snapshotter:
    extraArgs: *patient

pools:
  - {name: thin, type: lvm-thin, volumeGroup: thin, thinPool: pool, default: true}
  - {name: thick, type: lvm, volumeGroup: thick}
  - {name: file, type: file, path: /var/lib/cistern/files, capacity: 4Gi}
storageClasses:
  - {name: thin, parameters: {pool: thin, fsType: xfs}}
  - {name: thick, parameters: {pool: thick}, mountOptions: [noatime]}
  - {name: file, parameters: {pool: file, fsType: btrfs}}
  - {name: nfs3, parameters: {server: 10.77.0.2, share: /srv/nfs}, mountOptions: [vers=3]}
  - {name: nfs4, parameters: {server: 10.77.0.2, share: /srv/nfs}, mountOptions: [vers=4.2]}
sidecars:
  provisioner:
    image: localhost/csi-provisioner:lab

# A thin pool that already exists on each node, and an NFS server.
pools:
  - {name: fast, type: lvm-thin, volumeGroup: vg0, thinPool: pool}
storageClasses:
  - {name: cistern-local, parameters: {pool: fast, readWriteMany: "true"}}
  - {name: cistern-nfs, parameters: {server: nas.example, share: /export}, mountOptions: [vers=4.2]}

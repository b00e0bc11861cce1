StorageClass: {FromExistingClassName: thin-shared}
SnapshotClass: {FromName: true}
DriverInfo:
  Name: csi.cistern.dev
  SupportedSizeRange: {Min: 300Mi, Max: 2Gi}
  SupportedMountOption: {noatime: {}}
  # Some specs ask for ReadWriteOnce all the same, and the class makes shares of those too.
  RequiredAccessModes: [ReadWriteMany]
  StressTestOptions: {NumPods: 3, NumRestarts: 2}
  VolumeSnapshotStressTestOptions: {NumPods: 2, NumSnapshots: 3}
  Capabilities:
    persistence: true
    exec: true
    # No fsGroup: the suite means the whole tree by that, and on a share only the root changes.
    multipods: true
    RWX: true
    readWriteOncePod: true
    multiplePVsSameID: true
    capReadOnlyMany: true
    snapshotDataSource: true
    pvcDataSource: true
    controllerExpansion: true

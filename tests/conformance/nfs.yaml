StorageClass: {FromExistingClassName: nfs4}
SnapshotClass: {FromName: true}
DriverInfo:
  Name: csi.cistern.dev
  SupportedSizeRange: {Min: 300Mi, Max: 2Gi}
  SupportedMountOption: {noatime: {}}
  RequiredMountOption: {vers=4.2: {}}
  StressTestOptions: {NumPods: 3, NumRestarts: 2}
  VolumeSnapshotStressTestOptions: {NumPods: 2, NumSnapshots: 3}
  Capabilities:
    persistence: true
    exec: true
    fsGroup: true
    volumeMountGroup: true
    multipods: true
    RWX: true
    multiplePVsSameID: true
    capReadOnlyMany: true
    readWriteOncePod: true
    snapshotDataSource: true
    pvcDataSource: true
    controllerExpansion: true
    # A directory has no size of its own: df shows the export's.
    FSResizeFromSourceNotSupported: true

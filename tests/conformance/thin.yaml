StorageClass: {FromExistingClassName: thin-only}
SnapshotClass: {FromName: true}
VolumeAttributesClass: {FromExistingClassName: limited}
DriverInfo:
  Name: csi.cistern.dev
  SupportedSizeRange: {Min: 300Mi, Max: 2Gi}
  SupportedFsType: {"": {}, ext4: {}, xfs: {}}
  SupportedMountOption: {noatime: {}}
  TopologyKeys: [csi.cistern.dev/node, csi.cistern.dev/zone]
  StressTestOptions: {NumPods: 3, NumRestarts: 2}
  VolumeSnapshotStressTestOptions: {NumPods: 2, NumSnapshots: 3}
  Capabilities:
    persistence: true
    block: true
    exec: true
    fsGroup: true
    volumeMountGroup: true
    multipods: true
    singleNodeVolume: true
    readWriteOncePod: true
    snapshotDataSource: true
    pvcDataSource: true
    controllerExpansion: true
    nodeExpansion: true
    topology: true
    capacity: true

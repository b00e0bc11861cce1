# Thin volumes again, for the specs that need a claim to bind with no pod. Some of those run only without topology keys.
StorageClass: {FromExistingClassName: thin-immediate}
VolumeAttributesClass: {FromExistingClassName: limited}
DriverInfo:
  Name: csi.cistern.dev
  SupportedSizeRange: {Min: 300Mi, Max: 2Gi}
  VolumeModifyStressTestOptions: {NumPods: 3}
  Capabilities:
    persistence: true
    block: true
    exec: true
    multipods: true
    singleNodeVolume: true
    controllerExpansion: true
    nodeExpansion: true

# The suite's volume-modify-stress specs start no pod, so their claims bind only in a class that waits for none.
StorageClass: {FromExistingClassName: thin-immediate}
VolumeAttributesClass: {FromExistingClassName: limited}
DriverInfo:
  Name: csi.cistern.dev
  SupportedSizeRange: {Min: 300Mi, Max: 2Gi}
  VolumeModifyStressTestOptions: {NumPods: 3}
  Capabilities: {persistence: true, block: true}

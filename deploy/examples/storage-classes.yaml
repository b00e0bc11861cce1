# For the plain manifest. With the chart, list classes under storageClasses instead.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: cistern-local
provisioner: csi.cistern.dev
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  fsType: xfs
  readWriteMany: "true"
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: cistern-nfs
provisioner: csi.cistern.dev
allowVolumeExpansion: true
mountOptions: [vers=4.2]
parameters:
  server: nas.example
  share: /export
  subDir: ${pvc.metadata.namespace}/${pvc.metadata.name}
  onDelete: archive

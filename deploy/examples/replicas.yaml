# Volumes that outlive a node. Needs `replicas.enabled` in the chart's values, and an LVM pool on two nodes.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: cistern-replicated
provisioner: csi.cistern.dev
parameters:
  replicas: "2"
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
# For a claim's `volumeAttributesClassName`, which changes the number. It needs Kubernetes 1.34, and a third node.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: three-replicas
driverName: csi.cistern.dev
parameters:
  replicas: "3"

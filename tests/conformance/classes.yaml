apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: thin-only}
provisioner: csi.cistern.dev
parameters: {pool: thin}
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: thin-immediate}
provisioner: csi.cistern.dev
parameters: {pool: thin}
allowVolumeExpansion: true
volumeBindingMode: Immediate
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: thin-shared}
provisioner: csi.cistern.dev
parameters: {pool: thin, readWriteMany: always}
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: limited}
driverName: csi.cistern.dev
parameters: {writeBandwidth: 100Mi}

# Name one in a claim's volumeAttributesClassName; change that name to change the limits.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: slow
driverName: csi.cistern.dev
parameters: {writeBandwidth: 512Ki, readIops: "500"}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: unlimited
driverName: csi.cistern.dev
parameters: {writeBandwidth: max}

# The nodes of one network write, all as one user. The cluster's other nodes only read.
apiVersion: cistern.dev/v1alpha1
kind: ExportPolicy
metadata:
  name: builders-write
spec:
  rules:
    - {networks: [10.8.0.0/24], squash: All, anonymousUid: 1000}
    - {readOnly: true}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: artifacts
  annotations:
    cistern.dev/exportPolicy: builders-write
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}

# A week of snapshots, each cut at 03:00 UTC. Needs snapshot-classes.yaml.
apiVersion: cistern.dev/v1alpha1
kind: SnapshotPolicy
metadata:
  name: nightly
spec:
  schedule: "0 3 * * *"
  keep: 7
  volumeSnapshotClassName: cistern
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db
  annotations:
    cistern.dev/snapshotPolicy: nightly
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}

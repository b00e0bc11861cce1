# Pods on any node can write to it. Its class needs readWriteMany: "true".
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: uploads
  annotations:
    cistern.dev/snapshotDirectory: "true"  # optional: shows its snapshots under .snapshot
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}

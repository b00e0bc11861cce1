# A backup of the claim `data`. Needs claim.yaml, and a backup target `offsite` in the chart's values.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: cistern-backup
driver: csi.cistern.dev
# With Delete, deleting the VolumeSnapshot or its namespace would forget the backup.
deletionPolicy: Retain
parameters:
  backupTarget: offsite
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: first-backup
spec:
  volumeSnapshotClassName: cistern-backup
  source: {persistentVolumeClaimName: data}

# One point in time for all claims with this label. Needs snapshot-classes.yaml, and snapshots.groups in the chart.
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshot
metadata:
  name: database
spec:
  volumeGroupSnapshotClassName: cistern
  source:
    selector: {matchLabels: {app: database}}

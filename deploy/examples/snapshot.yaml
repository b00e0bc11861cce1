# Needs claim.yaml and snapshot-classes.yaml.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: monday
spec:
  volumeSnapshotClassName: cistern
  source: {persistentVolumeClaimName: data}

# Keeps a copy of the volume of claim.yaml on another node. To use the copy, set the state to promoted.
apiVersion: cistern.dev/v1alpha1
kind: MirrorRelationship
metadata:
  name: standby
spec:
  state: established
  replicationSchedule: "*/5 * * * *"
  volumeMappings:
    - {localPVCName: standby, remotePVCName: data}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: standby
  annotations:
    cistern.dev/mirrorRelationship: standby
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}

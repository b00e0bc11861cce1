# Limits all that the namespace team-a causes to be stored: volumes, snapshots, mirrors and replicas.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: storage
  namespace: team-a
spec:
  hard:
    cistern.dev/storage: 500Gi

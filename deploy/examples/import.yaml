# Both claims need allowImport: "true" on their class. Keep such a class from tenants.
# This LV becomes an ordinary volume: under the policy Delete, deleting the claim deletes its data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: orders
  annotations:
    cistern.dev/importOriginalName: old-db
    cistern.dev/importBackendUUID: node-1
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
# This directory is only mounted.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: site
  annotations:
    cistern.dev/importOriginalName: projects/site
    cistern.dev/importBackendUUID: nas.example:/export
    cistern.dev/notManaged: "true"
spec:
  storageClassName: cistern-nfs
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}

# A copy of the volume of claim.yaml, as it is when a pod first asks for the copy.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cloned
spec:
  storageClassName: cistern-local
  dataSource: {kind: PersistentVolumeClaim, name: data}
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}

# A larger volume from snapshot.yaml. It is made when a pod first asks for it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: restored
spec:
  storageClassName: cistern-local
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: monday}
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}

# Mounts a directory that is already on a server. Cistern never deletes it.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: datasets
spec:
  capacity: {storage: 1Ti}
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Retain
  mountOptions: [vers=4.2]
  csi:
    driver: csi.cistern.dev
    volumeHandle: datasets  # any text that no other PersistentVolume uses
    volumeAttributes: {server: nas.example, share: /export/datasets}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: datasets
spec:
  storageClassName: ""
  volumeName: datasets
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Ti}}

# A device with no filesystem, which reads as zeros at first.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: raw
spec:
  storageClassName: cistern-local
  volumeMode: Block
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: raw
spec:
  containers:
    - name: main
      image: busybox
      command: [sh, -c, sleep 86400]
      volumeDevices: [{name: raw, devicePath: /dev/disk0}]
  volumes:
    - {name: raw, persistentVolumeClaim: {claimName: raw}}

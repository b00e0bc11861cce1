# A directory that any pod of this namespace gets by naming it in an annotation.
apiVersion: cistern.dev/v1alpha1
kind: SharedVolume
metadata:
  name: scratch
spec:
  mountPath: /scratch
  storage: {capacity: 1Gi, accessMode: ReadWrite}
  storageClassName: cistern-local
---
apiVersion: v1
kind: Pod
metadata:
  name: worker
  annotations:
    sharedvolume.sv: scratch
spec:
  containers:
    - {name: main, image: busybox, command: [sh, -c, "date >>/scratch/log; sleep 86400"]}

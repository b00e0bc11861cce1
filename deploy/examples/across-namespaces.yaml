# The namespace research offers a volume, and the namespace reports reads it. Both must exist.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: corpus
  namespace: research
  annotations:
    cistern.dev/shareToNamespace: "training, reports:ro"
spec:
  storageClassName: cistern-nfs
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: cistern.dev/v1alpha1
kind: VolumeReference
metadata:
  name: corpus
  namespace: reports
spec: {pvcNamespace: research, pvcName: corpus}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: borrowed
  namespace: reports
  annotations:
    cistern.dev/shareFromPVC: research/corpus
spec:
  storageClassName: cistern-nfs
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}

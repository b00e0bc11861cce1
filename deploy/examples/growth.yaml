# A claim that grows whenever it is 80% full, up to 100Gi.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    cistern.dev/growAt: "80"
    cistern.dev/growLimit: 100Gi
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi

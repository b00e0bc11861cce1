# A claim that chooses its own filesystem, whatever its class says.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mail
  annotations:
    cistern.dev/protocol: block  # a local volume or nothing
    cistern.dev/fileSystem: xfs
    cistern.dev/blockSize: "2048"
    cistern.dev/unixPermissions: "0750"
spec:
  storageClassName: cistern-local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}

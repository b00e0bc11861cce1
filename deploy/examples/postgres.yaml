# A database on a local volume. First: kubectl create secret generic postgres --from-literal=password=...
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: postgres:17
          env:
            # The volume's root has lost+found, and initdb wants an empty directory.
            - {name: PGDATA, value: /data/pgdata}
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: cistern-local
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}

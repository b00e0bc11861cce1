# A pod with scratch space, which is made for it and deleted with it.
apiVersion: v1
kind: Pod
metadata:
  name: build
spec:
  containers:
    - name: main
      image: busybox
      command: [sh, -c, sleep 86400]
      volumeMounts:
        - {name: scratch, mountPath: /scratch}
  volumes:
    - name: scratch
      ephemeral:
        volumeClaimTemplate:
          spec:
            storageClassName: cistern-local
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: 10Gi

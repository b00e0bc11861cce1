# Needs sync.enabled in the chart.
apiVersion: cistern.dev/v1alpha1
kind: SharedVolume
metadata:
  name: site
spec:
  mountPath: /site
  storage: {capacity: 1Gi}
  storageClassName: fast
  syncInterval: 1m
  source:
    git:
      url: https://git.example/site.git
      user: reader
      passwordFromSecret: {name: site-login, key: password}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations:
    sharedvolume.sv: site
spec:
  containers:
    - {name: web, image: busybox, command: [httpd, -f, -h, /site]}

# Follows a git repository, for the pods of two namespaces that have the annotation `sharedvolume.csv: site`.
# Needs sync.enabled in the chart.
apiVersion: cistern.dev/v1alpha1
kind: ClusterSharedVolume
metadata:
  name: site
spec:
  mountPath: /site
  storage: {capacity: 1Gi}
  storageClassName: cistern-local
  allowedNamespaces: [red, blue]
  syncInterval: 1m
  source:
    git:
      url: https://git.example/site.git
      user: reader
      passwordFromSecret: {namespace: red, name: site-login, key: password}

# Each namespace has a passphrase of its own, in its Secret volume-passphrase.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: cistern-encrypted
provisioner: csi.cistern.dev
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
parameters:
  encrypted: "true"
  csi.storage.k8s.io/node-stage-secret-name: volume-passphrase
  csi.storage.k8s.io/node-stage-secret-namespace: ${pvc.namespace}
  # The same Secret again, so that a new passphrase reaches the volumes of running pods.
  csi.storage.k8s.io/node-publish-secret-name: volume-passphrase
  csi.storage.k8s.io/node-publish-secret-namespace: ${pvc.namespace}

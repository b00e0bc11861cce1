apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.cistern.dev
spec:
  attachRequired: false
  storageCapacity: true
  seLinuxMount: true
  requiresRepublish: {{ .Values.encryption.rotateWhileRunning }}
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]

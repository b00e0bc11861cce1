# One class of each kind serves every back end.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: cistern
driver: csi.cistern.dev
deletionPolicy: Delete
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata:
  name: cistern
driver: csi.cistern.dev
deletionPolicy: Delete

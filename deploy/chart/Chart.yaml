apiVersion: v2
name: cistern
description: A CSI driver for node-local LVM volumes and NFS
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.33.0-0"

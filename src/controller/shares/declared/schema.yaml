# The schema of SharedVolume and ClusterSharedVolume. definition.rs adds what differs between them.
type: object
required: [spec]
properties:
  spec:
    type: object
    required: [mountPath, storage]
    x-kubernetes-validations:
      - rule: has(self.storageClassName) || has(self.nfsServer)
        message: give storageClassName, or nfsServer
      - rule: has(self.source) || !has(self.syncInterval) && !has(self.syncTimeout)
        message: syncInterval and syncTimeout need a source
      - rule: "!has(self.syncInterval) || !has(self.syncTimeout) || duration(self.syncTimeout) < duration(self.syncInterval)"
        message: syncTimeout must be below syncInterval
      - rule: has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
        message: storageClassName cannot change
      - rule: has(self.nfsServer) == has(oldSelf.nfsServer) && (!has(self.nfsServer) || self.nfsServer == oldSelf.nfsServer)
        message: nfsServer cannot change
      - rule: self.storage.accessMode == 'ReadOnly' || has(self.source) == has(oldSelf.source)
        message: a ReadWrite volume cannot gain or lose a source
    properties:
      mountPath:
        description: Where containers find the volume.
        type: string
        maxLength: 1024
        pattern: ^(/[^/:]+)+/?$
        x-kubernetes-validations:
          - {rule: self == oldSelf, message: mountPath cannot change}
          - {rule: "!(self + '/').contains('/../')", message: mountPath cannot hold ..}
      storage:
        type: object
        required: [capacity]
        properties:
          capacity:
            description: Such as 10Gi. It can grow if the storage class allows that.
            type: string
            maxLength: 16
            pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
            x-kubernetes-validations:
              - {rule: "quantity(self).isGreaterThan(quantity('0'))", message: capacity must be above zero}
              - {rule: "!quantity(self).isLessThan(quantity(oldSelf))", message: capacity cannot shrink}
          accessMode:
            description: A volume with a source is read-only whatever this says.
            type: string
            enum: [ReadOnly, ReadWrite]
            default: ReadOnly
            x-kubernetes-validations:
              - {rule: self == oldSelf, message: accessMode cannot change}
      storageClassName:
        description: The class, of any driver, that backs the volume's server.
        type: string
        maxLength: 253
      nfsServer:
        description: With a url and no name, an external server. Otherwise Cistern runs one.
        type: object
        properties:
          name: {type: string, maxLength: 253}
          namespace: {type: string, maxLength: 63}
          url: {type: string, maxLength: 253, description: The host name or address of a server that an administrator has listed.}
          path: {type: string, maxLength: 1024, description: The external server's export; / if absent.}
          image: {type: string, maxLength: 512, description: An image that an administrator has listed.}
      syncInterval: &duration
        description: Such as 90s or 1h30m.
        type: string
        maxLength: 32
        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
        x-kubernetes-validations:
          - rule: duration(self) >= duration('1s') && duration(self) <= duration('8760h')
            message: it must be between 1s and 8760h
      syncTimeout: *duration
      resourceNamespace: &ignored {type: string, maxLength: 253, description: Accepted and ignored.}
      referenceValue: *ignored
      source:
        description: What the volume is filled from.
        type: object
        x-kubernetes-validations:
          - rule: "[has(self.git), has(self.http), has(self.s3), has(self.ssh)].exists_one(given, given)"
            message: give exactly one of git, http, s3 and ssh
        properties:
          git:
            type: object
            required: [url]
            x-kubernetes-validations:
              - rule: "[has(self.password), has(self.passwordFromSecret), has(self.privateKey), has(self.privateKeyFromSecret)].filter(given, given).size() <= 1"
                message: give at most one of password, passwordFromSecret, privateKey and privateKeyFromSecret
              - &password-needs-user
                rule: has(self.user) || !has(self.password) && !has(self.passwordFromSecret)
                message: a password needs a user
            properties:
              url: &line {type: string, maxLength: 4096}
              branch: *line
              submodules: {type: boolean, description: "With false, submodules are left empty."}
              lfs: {type: boolean, description: "With false, LFS pointers are not replaced by their files."}
              user: *line
              password: *line
              passwordFromSecret: &secret
                type: object
                required: [name, key]
                properties:
                  name: {type: string, maxLength: 253, pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
                  key: {type: string, maxLength: 253}
                  namespace: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
              privateKey: &text {type: string, maxLength: 65536}
              privateKeyFromSecret: *secret
              knownHosts: *text
              caCertificate: *text
          http:
            type: object
            required: [url]
            x-kubernetes-validations:
              - rule: "!has(self.password) || !has(self.passwordFromSecret)"
                message: give password or passwordFromSecret, not both
              - *password-needs-user
            properties:
              url: *line
              unpack: {type: boolean}
              nameEncoding: {type: string, maxLength: 64, description: "Of the names in a zip that does not say, such as cp932."}
              user: *line
              password: *line
              passwordFromSecret: *secret
              caCertificate: *text
          s3:
            type: object
            required: [endpointUrl, bucketName, region]
            x-kubernetes-validations:
              - rule: "!(has(self.accessKey) && has(self.accessKeyFromSecret)) && !(has(self.secretKey) && has(self.secretKeyFromSecret))"
                message: give each key inline or from a Secret, not both
              - rule: (has(self.accessKey) || has(self.accessKeyFromSecret)) == (has(self.secretKey) || has(self.secretKeyFromSecret))
                message: give both keys, or neither for a public bucket
            properties:
              endpointUrl: *line
              bucketName: *line
              region: *line
              path: *line
              accessKey: *line
              accessKeyFromSecret: *secret
              secretKey: *line
              secretKeyFromSecret: *secret
              caCertificate: *text
          ssh:
            type: object
            required: [host, path, user]
            x-kubernetes-validations:
              - rule: "[has(self.password), has(self.passwordFromSecret), has(self.privateKey), has(self.privateKeyFromSecret)].exists_one(given, given)"
                message: give exactly one of password, passwordFromSecret, privateKey and privateKeyFromSecret
            properties:
              host: *line
              path: *line
              port: {type: integer, minimum: 1, maximum: 65535}
              user: *line
              password: *line
              passwordFromSecret: *secret
              privateKey: *text
              privateKeyFromSecret: *secret
              knownHosts: *text
  status:
    type: object
    properties:
      phase: {type: string, description: "Pending, Preparing, Ready, Error or Terminating."}
      message: {type: string}
      observedGeneration: {type: integer}
      nfsServerAddress: {type: string}
      serviceName: {type: string}
      persistentVolumeClaimName: {type: string, description: "The claim, in Cistern's namespace, that holds the data."}
      persistentVolumeName: {type: string}
      lastSyncTime: {type: string, format: date-time}
      lastSyncSuccessTime: {type: string, format: date-time}
      lastSyncRevision: {type: string, description: What the volume holds.}
      lastSyncError: {type: string}
      conditions:
        type: array
        x-kubernetes-list-type: map
        x-kubernetes-list-map-keys: [type]
        items:
          type: object
          required: [type, status]
          properties:
            type: {type: string}
            status: {type: string}
            reason: {type: string}
            message: {type: string}
            lastTransitionTime: {type: string, format: date-time}

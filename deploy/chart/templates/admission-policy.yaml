{{- if .Values.admissionPolicy.enabled -}}
# All agents share one account, so RBAC alone would let each write the records of every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cistern-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [cistern.dev]
        apiVersions: ["*"]
        resources: [nodepools, logicalvolumes, nfsvolumes, logicalsnapshots, nfssnapshots]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:cistern-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: isRecord
      expression: request.resource.resource != 'nodepools'
    - name: isChange
      expression: variables.isRecord && request.operation == 'UPDATE'
    - name: versions
      expression: '[oldObject, object].filter(version, version != null)'
    - name: wasReplicated
      expression: oldObject != null && oldObject.spec.?replication.orValue(null) != null
    - name: primaries
      expression: variables.versions.map(version, version.spec.?replication.?primary.?node.orValue(''))
    {{- /* A node needs no leg to become the primary of a volume that has none. */}}
    - name: takesPart
      expression: >-
        variables.wasReplicated && (oldObject.spec.replication.?legs.orValue([]).exists(leg, leg.node == variables.node) ||
          variables.primaries[0] == variables.node || variables.primaries == ['', variables.node])
    {{- /* An agent's merge patch turns absent lists into empty ones and drops nulls, and neither is a change. */}}
    - name: access
      expression: >-
        variables.versions.map(version, [
          version.spec.?source.orValue(null), version.spec.?serves.orValue(null),
          version.spec.?examiners.orValue([]), version.spec.?grants.orValue([])
        ])
    - name: intakes
      expression: >-
        variables.versions.map(version, version.spec.?intake.orValue(null)).map(intake, intake == null ? dyn(null) :
          dyn(intake.transformMap(key, part, part != null,
            type(part) == map ? dyn(part.transformMap(field, value, value != null, value)) : part)))
  validations:
    - expression: variables.node != ''
      message: an agent needs the token of a pod on its node
      reason: Forbidden
    - expression: variables.isRecord || variables.versions.all(version, version.metadata.name == variables.node)
      messageExpression: "'the agent of ' + variables.node + ' may write only its own NodePools'"
      reason: Forbidden
    - expression: >-
        !variables.isRecord || variables.versions.all(version, version.spec.node == variables.node) ||
          variables.isChange && variables.takesPart
      messageExpression: "'the agent of ' + variables.node + ' may write only its own records'"
      reason: Forbidden
    - expression: object == null || variables.wasReplicated || object.spec.?replication.orValue(null) == null
      message: an agent may not give a volume replicas
      reason: Forbidden
    {{- /* These decide whose data a node may read. */}}
    - expression: "!variables.isChange || variables.access[0] == variables.access[1]"
      message: an agent may not change source, serves, examiners or grants
      reason: Forbidden
    - expression: "!variables.isChange || variables.intakes[1] == null || variables.intakes[0] == variables.intakes[1]"
      message: an agent may end an intake, but not begin or change one
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cistern-node
spec:
  policyName: cistern-node
  validationActions: [Deny]
{{- end }}

{{- if .Values.recordPolicy.enabled }}
# After a restart, a bound pod's annotations are all that says which cards it holds.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toposched-records
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: bound
      expression: oldObject.spec.?nodeName.orValue("") != ""
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.before.filter(key, !(key in variables.after) || variables.after[key] != variables.before[key])
        + variables.after.filter(key, !(key in variables.before))
    - name: edited
      expression: >-
        variables.changed.filter(key,
          key.matches("^hami[.]io/(.+-devices-(allocated|to-allocate)|bind-(phase|time)|vgpu-(node|time|mig-allocations))$")
          || key.matches("^volcano[.]sh/(vgpu-(ids-new|node|time)|devices-to-allocate|bind-(phase|time))$|^CAMBRICON_DSMLU_")
          || key.matches("^huawei[.]com/(Ascend|npu|vnpu-mode|kltDev|scheduler[.]softShareDev)|^predicate-time$")
          || key.matches("^metax-tech[.]com/(gpu-devices-allocated|gpu-allocated-status|predicate-time|sgpu-)"))
  validations:
    - expression: >-
        variables.edited.size() == 0
        || request.userInfo.username in {{ toJson .Values.recordPolicy.writers }}
        || authorizer.group("").resource("nodes").check("patch").allowed()
        || authorizer.group("").resource("nodes").subresource("status").check("patch").allowed()
      messageExpression: variables.edited[0] + " records the cards of a bound pod, and cannot be edited"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toposched-records
spec:
  policyName: toposched-records
  validationActions: [Deny]
{{- end }}

# RBAC cannot say "only your own pod" or "only these keys", so these policies do. They belong to no
# namespace, and cover every service account that is named ractor-member.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ractor-kube-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    - name: by-a-member
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:ractor-member$')
  variables:
    - name: ourLabels
      expression: "['ractor-kube/cluster']"
    - name: ourAnnotations
      expression: "['ractor-kube/member', 'controller.kubernetes.io/pod-deletion-cost']"
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - message: a member may change only its own pod
      reason: Forbidden
      expression: >-
        oldObject.metadata.uid in request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([])
    - message: a member may change only the keys of ractor-kube
      reason: Forbidden
      expression: >-
        object.spec == oldObject.spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
        && [variables.labels, variables.oldLabels].all(side, side.all(key,
          key in variables.ourLabels || variables.labels[?key] == variables.oldLabels[?key]))
        && [variables.annotations, variables.oldAnnotations].all(side, side.all(key,
          key in variables.ourAnnotations || variables.annotations[?key] == variables.oldAnnotations[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ractor-kube-pods
spec:
  policyName: ractor-kube-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ractor-kube-leases
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [leases]
  matchConditions:
    - name: by-a-member
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:ractor-member$')
  validations:
    - message: a member may write only the Leases of ractor-kube
      reason: Forbidden
      expression: object.metadata.name.startsWith('ractor-kube-')
    # A join checks its permissions with dry runs, which store nothing.
    - message: a member may write a Lease only for a term of its own pod
      reason: Forbidden
      expression: >-
        request.?dryRun.orValue(false)
        || request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([]).exists(uid,
          object.metadata.?annotations[?'ractor-kube/term'].orValue('').contains('"podUid":"' + uid + '"'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ractor-kube-leases
spec:
  policyName: ractor-kube-leases
  validationActions: [Deny]

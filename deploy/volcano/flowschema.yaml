# A Binding keeps its seat in the API server while it waits in the webhook. Volcano's Bindings and
# toposched's own requests each get a level of their own, so that waiting Bindings crowd out neither
# toposched nor the device plugins that they are waiting for.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: toposched-volcano-bindings
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 40
    lendablePercent: 50
    borrowingLimitPercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 500}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: toposched-volcano-bindings
spec:
  priorityLevelConfiguration: {name: toposched-volcano-bindings}
  matchingPrecedence: 700
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: volcano-scheduler, namespace: volcano-system}
      resourceRules:
        - {apiGroups: [""], resources: [pods/binding], verbs: [create], namespaces: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: toposched
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 1000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: toposched
spec:
  priorityLevelConfiguration: {name: toposched}
  matchingPrecedence: 700
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: toposched, namespace: toposched}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}

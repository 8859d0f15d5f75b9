# For toposched's pod, labelled app.kubernetes.io/name: toposched, and run with
#   --volcano-listen :9482 --webhook-listen :9443 --tls-cert FILE --tls-key FILE --publish-capacity
#   --webhook-secret-file FILE
apiVersion: v1
kind: Service
metadata:
  name: toposched
  namespace: toposched
spec:
  selector:
    app.kubernetes.io/name: toposched
  ports:
    - {name: volcano, port: 9482}
    - {name: webhook, port: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: toposched
webhooks:
  - name: binding.toposched.io
    admissionReviewVersions: [v1]
    # Add the caBundle of the certificate, which must be for toposched.toposched.svc, and put
    # the secret in the path.
    clientConfig:
      service: {name: toposched, namespace: toposched, port: 9443, path: /admit/binding/SECRET}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
    # A Binding shows no pod spec, so it is told apart by who sends it.
    matchConditions:
      - name: sent-by-volcano
        expression: request.userInfo.username == "system:serviceaccount:volcano-system:volcano-scheduler"
    # toposched must be able to start while it is down.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [toposched]}
    # With Fail, the API server would quote the secret URL in tenants' Events. The next webhook fails in its place.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 30
  # Never remove this one: a Binding that toposched has not completed would start a pod with no cards.
  - name: binding-fallback.toposched.io
    admissionReviewVersions: [v1]
    # Add the caBundle here too.
    clientConfig:
      service: {name: toposched, namespace: toposched, port: 9443, path: /admit/fallback}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
    matchConditions:
      - name: sent-by-volcano
        expression: request.userInfo.username == "system:serviceaccount:volcano-system:volcano-scheduler"
      # Volcano sends no version, and toposched adds one together with the cards.
      - name: not-completed
        expression: "!has(object.metadata.resourceVersion)"
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [toposched]}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10

# For a toposched that runs behind the Service of volcano/webhook.yaml, with
#   --dra-driver gpu.nvidia.com --webhook-listen :9443 --tls-cert FILE --tls-key FILE
#   --webhook-secret-file FILE
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: toposched-claims
webhooks:
  - name: claim.toposched.io
    admissionReviewVersions: [v1]
    # Add the caBundle of the certificate, and put the secret in the path.
    clientConfig:
      service: {name: toposched, namespace: toposched, port: 9443, path: /admit/claim/SECRET}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}
    # Every claim that gets a device of the driver is reviewed, whoever writes it.
    matchConditions:
      - name: allocates
        expression: object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
      - name: by-driver
        expression: object.?status.?allocation.?devices.?results.orValue([]).exists(result, result.driver in ["gpu.nvidia.com"])
    # With Fail, the API server would quote the secret URL in tenants' Events. The next webhook fails in its place.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
  # Never remove this one: an allocation that toposched has not seen may take a card that another claim was given.
  - name: claim-fallback.toposched.io
    admissionReviewVersions: [v1]
    # Add the caBundle here too.
    clientConfig:
      service: {name: toposched, namespace: toposched, port: 9443, path: /admit/fallback}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}
    matchConditions:
      - name: allocates
        expression: object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
      - name: by-driver
        expression: object.?status.?allocation.?devices.?results.orValue([]).exists(result, result.driver in ["gpu.nvidia.com"])
      # toposched changes this annotation in each review.
      - name: not-reviewed
        expression: object.metadata.?annotations[?"toposched.io/reviewed"] == oldObject.metadata.?annotations[?"toposched.io/reviewed"]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10

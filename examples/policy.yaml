apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-policy
  namespace: toposched
data:
  policy.yaml: |
    weights: {fragmentation: 5, binpack: 5}
    faults:
      codes: {"21000023": ignore}
    policies:
      inference:
        weights: {links: 0, fragmentation: 0, binpack: 0, spread: 10}
        cards: spread

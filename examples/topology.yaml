apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-topology
  namespace: toposched
data:
  topology.yaml: |
    machines:
      - nodes: ["gpu-[01-04]"]
        profile: dgx-1-v100
      - nodeSelector: {example.com/pool: training}
        # By card index: the primary NIC, then its backups.
        nics:
          0: [ens7f0, ens7f1]
          1: [ens7f1, ens7f0]
    profiles:
      - name: bridged-a6000
        match:
          - {model: "*A6000*", cards: 4}
        links:
          - {link: NV4, pairs: [[0, 2], [1, 3]]}
          - {link: NODE}
        rules:
          - allow:
              - {sizes: [1, 2, 4]}

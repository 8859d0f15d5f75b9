apiVersion: v1
kind: ConfigMap
metadata:
  name: toposched-topology
  namespace: toposched
data:
  topology.yaml: |
    levels: # widest first
      - name: spine
      - {name: rack, nodeLabel: example.com/rack}
    groups:
      - {name: s1, level: spine}
      - {name: r1, level: rack, parent: s1, nodes: ["gpu-[01-08]", spare-1]}
      - {name: r2, level: rack, parent: s1, nodes: ["gpu-[09-16]"]}
    down:
      - {nodes: [gpu-03], cards: [5], links: [[0, 3]]}
    machines:
      - nodes: [spare-1]
        matrix: |
          #       GPU0    GPU1    CPU Affinity    NUMA Affinity
          GPU0     X      NV4     0-15            0
          GPU1    NV4      X      0-15            0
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

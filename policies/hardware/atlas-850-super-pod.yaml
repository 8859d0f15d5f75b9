# A node of an Atlas 850 super-pod: a mesh of eight. A job of several pods takes whole nodes.
name: atlas-850-super-pod
aliases: [chip8-node8-sp]
vendor: Ascend
match:
  - labels: {accelerator-type: "850-SuperPod-*"}
links:
  - {link: UB}
rules:
  - jobs: singlePod
    allow:
      - {sizes: [1-8]}
  - allow:
      - {sizes: [8]}

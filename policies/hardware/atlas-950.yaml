# A node of an Atlas 950 rack: a mesh of eight. A job of several pods takes whole nodes.
name: atlas-950
aliases: [chip8-node8-ra64-sp]
vendor: Ascend
match:
  - labels: {accelerator-type: "950-SuperPod-*"}
  - labels: {accelerator-type: "900SuperPod-*"}
links:
  - {link: UB}
rules:
  - jobs: singlePod
    allow:
      - {sizes: [1-8]}
  - allow:
      - {sizes: [8]}

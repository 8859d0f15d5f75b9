# A node of 8 dies in an A3 super-pod. A job of several pods takes whole nodes.
name: atlas-a3-super-pod-8
aliases: [module-a3-8-super-pod, chip2-node8-sp]
vendor: Ascend
match:
  - labels: {accelerator-type: module-a3-8-super-pod}
links:
  - {link: SIO, groups: 2}
  - {link: HCCS_SW}
rules:
  - jobs: singlePod
    allow:
      - {sizes: [1, 2, 4, 6, 8], wholeGroups: 2}
  - allow:
      - {sizes: [8]}

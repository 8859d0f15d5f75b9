# A node of 16 dies in an A3 super-pod. A job of several pods takes whole nodes.
name: atlas-a3-super-pod-16
aliases: [module-a3-16-super-pod, chip2-node16-sp]
vendor: Ascend
match:
  - labels: {accelerator-type: module-a3-16-super-pod}
links:
  - {link: SIO, groups: 2}
  - {link: HCCS_SW}
rules:
  - jobs: singlePod
    allow:
      - {sizes: [1, 2, 4, 6, 8, 10, 12, 14, 16], wholeGroups: 2}
  - allow:
      - {sizes: [16]}

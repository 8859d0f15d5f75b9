# Atlas A3: two dies to a package, and packages on switched HCCS.
name: atlas-a3
aliases: [module-a3-16, chip2-node16, chip2-node8]
vendor: Ascend
match:
  - labels: {accelerator-type: module-a3-16}
  - labels: {accelerator-type: module-a3-8}
  - labels: {servertype: "Ascend910A3-*"}
guess:
  - {model: Ascend910C}
  - {model: Ascend910, cards: 16}
links:
  - {link: SIO, groups: 2}
  - {link: HCCS_SW}
rules:
  - jobs: singlePod
    allow:
      - {sizes: [1, 2, 4, 6, 8, 10, 12, 14, 16], wholeGroups: 2}
  - allow:
      - {sizes: [2, 4, 6, 8, 10, 12, 14, 16], wholeGroups: 2}

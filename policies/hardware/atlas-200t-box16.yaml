# Atlas 200T A2 Box16: two HCCS groups of eight, with chips i and i+8 on one PCIe switch.
name: atlas-200t-box16
aliases: [module-910b-16, chip8-node16]
vendor: Ascend
match:
  - labels: {accelerator-type: module-910b-16}
guess:
  - {model: "910B*", cards: 16}
links:
  - {link: HCCS, groups: 8}
  - {link: PIX, pairs: [[0, 8], [1, 9], [2, 10], [3, 11], [4, 12], [5, 13], [6, 14], [7, 15]]}
  - {link: SYS}
rules:
  - jobs: singlePod
    allow:
      - {sizes: [1-8], within: 8}
      - {sizes: [10, 12, 14, 16], pairedAcross: 8}
  - allow:
      - {sizes: [1-8], within: 8}
      - {sizes: [10, 12, 14, 16], evenlyAcross: 8}

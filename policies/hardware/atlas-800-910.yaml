# Atlas 800 with Ascend 910: two HCCS rings of four, with PCIe between them.
name: atlas-800-910
aliases: [module]
vendor: Ascend
match:
  - labels: {accelerator-type: module}
guess:
  - {model: Ascend910, cards: 8}
  - {model: 910A, cards: 8}
  - {model: 910B, cards: 8}
  - {model: "910Pr*", cards: 8}
links:
  - {link: HCCS, groups: 4}
  - {link: SYS}
rules:
  - allow:
      - {sizes: [1, 2, 4], within: 4}
      - {sizes: [8]}

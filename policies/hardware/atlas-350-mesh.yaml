# Atlas 350 cards in UB meshes of four.
name: atlas-350-mesh
aliases: [chip4-node8, chip4-node16]
vendor: Ascend
match:
  - labels: {accelerator-type: "350-Atlas-4p-*"}
links:
  - {link: UB, groups: 4}
  - {link: SYS}
rules:
  - allow:
      - {sizes: [1-4], within: 4}
      - {sizes: [8, 12, 16], wholeGroups: 4}
      - {sizes: [5-15]}

# Atlas 300T and other PCIe training cards: any set.
name: atlas-300t
aliases: [card, chip1-node2]
vendor: Ascend
match:
  - {labels: {accelerator-type: "*card*"}, model: "*910*"}
links:
  - {link: NODE}
rules:
  - allow:
      - {sizes: [1-8]}

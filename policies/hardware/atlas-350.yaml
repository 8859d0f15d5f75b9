# Atlas 350 cards with no links.
name: atlas-350
aliases: [chip1-node8, chip1-node16]
vendor: Ascend
match:
  - labels: {accelerator-type: 350-Atlas-8}
  - labels: {accelerator-type: 350-Atlas-16}
links:
  - {link: NODE}
rules:
  - allow:
      - {sizes: [1-16]}

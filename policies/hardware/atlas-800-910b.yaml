# Atlas 800 A2 with Ascend 910B, and Atlas 850: all eight chips are linked.
name: atlas-800-910b
aliases: [module-910b-8, chip8-node8]
vendor: Ascend
match:
  - labels: {accelerator-type: module-910b-8}
  - labels: {accelerator-type: "850-Atlas-*"}
guess:
  - {model: 910B1, cards: 8}
  - {model: "910B2*", cards: 8}
  - {model: 910B3, cards: 8}
  - {model: "910B4*", cards: 8}
links:
  - {link: HCCS}
rules:
  - allow:
      - {sizes: [1-8]}

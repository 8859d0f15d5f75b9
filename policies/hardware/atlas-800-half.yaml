# Half an Atlas 800: one HCCS ring of four.
name: atlas-800-half
aliases: [half, chip4-node4]
vendor: Ascend
match:
  - labels: {accelerator-type: half}
links:
  - {link: HCCS}
rules:
  - allow:
      - {sizes: [1, 2, 4]}

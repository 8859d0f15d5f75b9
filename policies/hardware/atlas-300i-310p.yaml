# Ascend 310P on PCIe, one chip to a card.
name: atlas-300i-310p
vendor: Ascend
guess:
  - {model: "*310P*"}
rules:
  - allow:
      - {sizes: [1-64]}

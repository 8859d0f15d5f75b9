# Atlas 300I with Ascend 310: four unlinked chips to a card.
name: atlas-300i-310
vendor: Ascend
match:
  - labels: {accelerator: huawei-Ascend310}
guess:
  - {model: Ascend310}
links:
  - {link: BOARD, groups: 4}
  - {link: NODE}
rules:
  - when: {npu-310-strategy: card}
    allow:
      - {sizes: [1-4], within: 4}
  - allow:
      - {sizes: [1-64]}

# Kunlunxin P800: two wings of four cards.
name: kunlunxin-p800
vendor: Kunlunxin
guess:
  - {model: "*", cards: 8}
rules:
  - allow:
      - {sizes: [1, 2, 4], within: 4}
      - {sizes: [8]}

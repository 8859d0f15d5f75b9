# Atlas 300I Duo: two Ascend 310P chips to a card, joined by HCCS.
name: atlas-300i-duo
vendor: Ascend
match:
  - labels: {infer-card-type: card-300i-duo}
links:
  - {link: HCCS, groups: 2}
  - {link: NODE}
rules:
  - when: {duo: "true", npu-310-strategy: card}
    allow:
      - {sizes: [1, 2], within: 2}
  - when: {duo: "true", distributed: "true"}
    jobs: singlePod
    allow:
      - {sizes: [1-64], wholeGroups: 2}
  # Distributed inference cannot span pods.
  - when: {duo: "true", distributed: "true"}
    allow: []

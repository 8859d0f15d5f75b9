# Take the emptiest node and card, so that pods disturb each other least.
weights: {fragmentation: 0, binpack: 0, spread: 10}
cards: spread

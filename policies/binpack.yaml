# Fill the fullest node and card first, so that whole nodes stay empty and can be scaled down.
weights: {fragmentation: 0, binpack: 10, spread: 0}
cards: binpack

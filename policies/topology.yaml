# For training: even a slightly faster ring outweighs packing.
weights: {links: 70, fragmentation: 1, binpack: 0, spread: 0, fabric: 50}

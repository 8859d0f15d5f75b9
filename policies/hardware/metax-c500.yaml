# MetaX C500: eight cards in two MetaXLink meshes of four.
name: metax-c500
vendor: MetaX
guess:
  - {labels: {metax-tech.com/gpu.product: MXC500}, cards: 8}
links:
  - {link: MX, groups: 4}
  - {link: SYS}

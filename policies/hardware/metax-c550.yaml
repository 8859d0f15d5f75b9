# MetaX C550: a full MetaXLink mesh.
name: metax-c550
vendor: MetaX
match:
  - labels: {metax-tech.com/gpu.product: MXC550}
links:
  - {link: MX}

# MetaX N260: assumed to have PCIe only, so NUMA ids tell its cards apart.
name: metax-n260
vendor: MetaX
match:
  - labels: {metax-tech.com/gpu.product: "*N260"}

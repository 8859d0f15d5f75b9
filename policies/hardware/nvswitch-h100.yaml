# NVIDIA HGX and DGX with H100 or H200, on NVSwitch.
name: nvswitch-h100
vendor: NVIDIA
guess:
  - {model: "*H100*HBM3*", cards: 8}
  - {model: "*H100-SXM*", cards: 8}
  - {model: "*H200", cards: 8}
links:
  - {link: NV18}

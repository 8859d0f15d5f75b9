# NVIDIA HGX and DGX with A100: every card reaches every other through NVSwitch.
name: nvswitch
vendor: NVIDIA
guess:
  - {model: "*A100-SXM*", cards: 8}
links:
  - {link: NV12}

# NVIDIA DGX-1 with V100: a hybrid cube-mesh. Other V100 servers number their cards differently.
name: dgx-1-v100
vendor: NVIDIA
match:
  - {labels: {nvidia.com/gpu.machine: "DGX-1*"}, model: "*V100*"}
links:
  - {link: NV2, pairs: [[0, 3], [0, 4], [1, 2], [1, 5], [2, 3], [4, 7], [5, 6], [6, 7]]}
  - {link: NV1, pairs: [[0, 1], [0, 2], [1, 3], [2, 6], [3, 7], [4, 5], [4, 6], [5, 7]]}
  - {link: SYS}

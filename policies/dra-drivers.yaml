# The DRA drivers that toposched knows. Any other driver is read with the defaults.
#
#   vendor      picks the hardware profiles, and the device plugins that offer the same cards
#   notCards    attribute values that mark a device as something other than a whole card
#   companions  drivers whose claims follow a pod to any node, and so limit no plan
#   index       the attribute with the number that the vendor's tools give a card; without it,
#               cards are numbered in the order of their PCI bus IDs
#   model       the attribute that names the model; productName by default
- name: gpu.nvidia.com
  vendor: NVIDIA
  notCards: {type: [mig, vfio]}
  companions: [compute-domain.nvidia.com]
- name: hami-core-gpu.project-hami.io
  vendor: NVIDIA
- name: npu.huawei.com
  vendor: Ascend
  index: physicId
  model: deviceType
- name: ascend.project-hami.io
  vendor: Ascend
  index: physicalID

# The policy in force when nothing else is said. A key left out of any policy takes its value here.
version: 1

# A node's score is the sum of weight x term. Weights run from 0 to 100, and terms from 0 to 1.
# With these, a healthy node beats any other, and a better class of link beats any packing.
weights:
  links: 40
  fragmentation: 10
  binpack: 0
  spread: 0
  fabric: 10
  health: 100

# Among equally linked cards of a node: binpack takes the fullest, spread the emptiest, and
# leastWaste the one whose remainder later pods are likeliest to fill.
cards: leastWaste

# The toposched.io/group-cards of gangs that name none. 0 for none.
atomicGpuGroupSize: 0

# How many nodes of each super-pod a gang with sp-block leaves free, if it can.
reserveNodes: 0

# Whether pods of lower priority are evicted for a job that finds no room. If the key is left out,
# only jobs that ask for whole cards preempt, as under a stock scheduler. With true, slices do too.
# preemption: true

# How long a job waits before each step: a time such as 0s, 2m or 1h, or never.
makeRoom:
  # Room that comes free is kept from pods of lower priority.
  reserveAfter: 1m
  # It is also kept from later pods of the same priority.
  reserveFromEqualsAfter: never
  # Pods with the annotation toposched.io/movable are moved out of its way.
  moveAfter: never
  # The share of the cluster's cards that may be reserved.
  maxReservedPercent: 50
  # How many pods may be on the move at once.
  maxMoves: 32

# Actions: ignore, avoid (lower the score) or isolate (take what the fault hits out of placement).
faults:
  levels:
    notice: ignore
    subHealth: avoid
    isolating: isolate
  # By fault code; a code's action wins over its level's.
  codes: {}
  # Which pods heed NIC faults: all that request cards or RDMA, or only those that request rdma.
  nicFaultsApplyTo: all
  # Whether pods with a controller count as having the label fault-scheduling: grace. They are then
  # evicted for an isolating fault, and to restart a gang that cannot be whole where it is.
  evict: false
  # The node conditions that are faults, by type; * stands for any run of characters. Unless its
  # entry says otherwise, a condition is bad when True, is isolating, and affects the cards.
  conditions:
    # NVSentinel
    Gpu*Watch: {}
    GpuNvlinkWatch: {level: subHealth, affects: links}
    GpuThermalWatch: {level: subHealth}
    GpuPowerWatch: {level: subHealth}
    SysLogsXIDError: {codeIsXid: true}
    SysLogsSXIDError: {affects: links}
    SysLogsGPUFallenOff: {}
    # Amazon EKS
    AcceleratedHardwareReady: {badWhen: false}
    # Azure AKS
    GPUMissing: {}
    XIDErrors: {}
    NVLinkStatusInactive: {level: subHealth, affects: links}
    IBLinkFlapping: {level: subHealth, affects: network}
    GPUClockThrottling: {level: subHealth}
    # Oracle OKE
    GpuCount: {}
    GpuEcc: {}
    GpuRowRemap: {}
    GpuBus: {}
    GpuPcie: {level: subHealth}
    GpuXid: {}
    NvlinkSpeed: {level: subHealth, affects: links}
    RdmaLink: {affects: network}
    RdmaLinkFlapping: {level: subHealth, affects: network}
  # The level of an XID that a condition names. Any other XID has the level of its condition.
  xids: {
    # An application causes these, and the card is sound.
    13: notice, 31: notice, 43: notice, 45: notice, 68: notice,
    # EKS takes these for fatal.
    46: isolating, 48: isolating, 54: isolating, 62: isolating, 63: isolating, 64: isolating,
    74: isolating, 79: isolating, 95: isolating, 109: isolating, 110: isolating, 119: isolating,
    120: isolating, 136: isolating, 140: isolating, 142: isolating, 143: isolating,
    151: isolating, 155: isolating, 156: isolating, 158: isolating
    }

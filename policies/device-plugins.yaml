# The device plugins that toposched serves with no code of their own. docs/vendors.md explains
# each field, and how to add a plugin in a ConfigMap.
version: 1
plugins:
  - name: hygon-dcu
    vendor: Hygon
    count: hygon.com/dcunum
    memory: {resource: hygon.com/dcumem}
    cores: {resource: hygon.com/dcucores, default: 100}
    register: hami.io/node-dcu-register
    word: DCU
    allocated: hami.io/dcu-devices-allocated
    toAllocate: hami.io/dcu-devices-to-allocate
    idSelectors: [hygon.com/use-gpuuuid, hygon.com/nouse-gpuuuid]
    modelSelectors: [hygon.com/use-dcutype, hygon.com/nouse-dcutype]
    hamiConfig: hygon

  - name: hygon-hcu
    vendor: Hygon
    count: hygon.com/hcunum
    memory: {resource: hygon.com/hcumem}
    cores: {resource: hygon.com/hcucores, default: 100}
    register: hami.io/node-hcu-register
    word: HCU
    allocated: hami.io/hcu-devices-allocated
    toAllocate: hami.io/hcu-devices-to-allocate
    idSelectors: [hygon.com/use-gpuuuid, hygon.com/nouse-gpuuuid]
    modelSelectors: [hygon.com/use-hcutype, hygon.com/nouse-hcutype]
    hamiConfig: hygon

  - name: iluvatar
    vendor: Iluvatar
    models: [MR-V100, MR-V50, BI-V150, BI-V100]
    count: iluvatar.ai/{}-vgpu
    memory: {resource: "iluvatar.ai/{}.vMem", unitMiB: 256}
    cores: {resource: "iluvatar.ai/{}.vCore", summed: true}
    register: hami.io/node-{}-register
    word: "{}"
    allocated: hami.io/{}-devices-allocated
    toAllocate: hami.io/{}-devices-to-allocate
    idSelectors: ["hami.io/use-{}-uuid", "hami.io/no-use-{}-uuid"]
    # The plugin spells it so.
    containerNameVariable: SOL_CONTINER_NAME
    hamiConfig: iluvatars

  - name: amd
    vendor: AMD
    count: amd.com/gpu
    memory: {resource: amd.com/gpumem}
    cores: {resource: amd.com/gpucores, default: 100, inUnits: true}
    slicesSeveralCards: true
    register: hami.io/node-amd-register
    word: AMD
    allocated: hami.io/amd-devices-allocated
    toAllocate: hami.io/amd-devices-to-allocate
    idSelectors: [amd.com/use-gpu-uuid, amd.com/nouse-gpu-uuid]
    modelSelectors: [amd.com/use-gputype, amd.com/nouse-gputype]
    hamiConfig: amd

  - name: biren
    vendor: Biren
    count: birentech.com/gpu
    register: hami.io/node-biren-register
    word: Biren
    # This plugin drains the list that the others keep.
    allocated: hami.io/Biren-devices-to-allocate
    toAllocate: hami.io/Biren-devices-allocated
    idSelectors: [birentech.com/use-gpuuuid, birentech.com/nouse-gpuuuid]
    hamiConfig: biren

  - name: vastai
    vendor: Vastai
    count: vastaitech.com/va
    register: hami.io/node-va-register
    word: Vastai
    allocated: hami.io/Vastai-devices-allocated
    toAllocate: hami.io/Vastai-devices-to-allocate
    groupBy: AIC
    idSelectors: [vastaitech.com/use-gpuuuid, vastaitech.com/nouse-gpuuuid]
    hamiConfig: vastai

  - name: kunlunxin-vxpu
    vendor: Kunlunxin
    count: kunlunxin.com/vxpu
    memory: {resource: kunlunxin.com/vxpu-memory, sizes: [24576, 49152, 98304]}
    slicesSeveralCards: true
    register: hami.io/node-register-xpu
    word: XPU
    allocated: hami.io/xpu-devices-allocated
    toAllocate: hami.io/xpu-devices-to-allocate
    idSelectors: [hami.io/use-xpu-uuid, hami.io/no-use-xpu-uuid]
    hamiConfig: kunlun

  # These vendors' own plugins offer the same resources, on nodes with no register.
  - {name: amd-counted, vendor: AMD, count: amd.com/gpu}
  - {name: biren-counted, vendor: Biren, count: birentech.com/gpu}
  - {name: vastai-counted, vendor: Vastai, count: vastaitech.com/va}

# Eight PCIe cards on two sockets, two to a switch. No label shows this, so name it in the topology.
name: pcie-dual-socket
links:
  - {link: PIX, groups: 2}
  - {link: NODE, groups: 4}
  - {link: SYS}

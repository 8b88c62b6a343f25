kind: VirtualMachine
metadata:
  name: web
  base: ../bases/small.yaml
---
kind: VirtualMachine
metadata:
  name: db
  base: ../bases/small.yaml
  labels: { tier: data }
spec:
  domain:
    memory: { guest: 16384 }
    devices:
      disks:
        - { name: data, size: 200 }
      interfaces:
        - { name: lan, vlan: 20 }

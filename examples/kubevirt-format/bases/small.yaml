spec:
  running: true
  domain:
    cpu: { cores: 2 }
    memory: { guest: 2048 }
    devices:
      disks:
        - { name: root, image: debian-12, size: 20 }
      interfaces:
        - { name: lan, bridge: br0 }

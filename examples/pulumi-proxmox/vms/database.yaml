base: ../bases/debian.yaml
name: database
memory: 8GiB
disks:
  - { name: data, size: 50GiB }

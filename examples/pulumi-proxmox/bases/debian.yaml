image: debian-12
cpus: 2
memory: 2GiB
networks:
  - network: vmbr0
cloudInit:
  user: ops

name: homelab
description: VMs on Proxmox VE, from one YAML file each
runtime:
  name: nodejs
  options:
    typescript: false
main: index.mjs

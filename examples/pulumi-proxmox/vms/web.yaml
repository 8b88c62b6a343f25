base: ../bases/debian.yaml
name: web-a
---
base: ../bases/debian.yaml
name: web-b

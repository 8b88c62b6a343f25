#!/bin/sh
read -r name </proc/sys/kernel/hostname
read -r boot_id </proc/sys/kernel/random/boot_id
read -r _ memory _ </proc/meminfo
read -r uptime _ </proc/uptime
read -r boots </boots
firmware=bios
[ ! -d /sys/firmware/efi ] || firmware=uefi
printf 'Content-Type: application/json\r\n\r\n'
printf '{"hostname":"%s","cpus":%s,"memoryKiB":%s,"uptime":%s,"boots":%s,"bootId":"%s","firmware":"%s"}\n' \
  "$name" "$(nproc)" "$memory" "$uptime" "$boots" "$boot_id" "$firmware"

#!/bin/sh
# Lists each disk's size and first word by serial number. ?SERIAL=WORD writes that word first.
printf 'Content-Type: application/json\r\n\r\n{'
comma=
for block in /sys/block/vd*; do
  device=/dev/${block##*/} serial=$(cat "$block/serial")
  [ -n "$serial" ] || serial=${block##*/}
  [ "${QUERY_STRING%%=*}" != "$serial" ] || printf %s "${QUERY_STRING#*=}" | dd of="$device" conv=sync,fsync 2>/dev/null
  printf '%s"%s":{"sizeMiB":%s,"word":"%s"}' "$comma" "$serial" $(($(cat "$block/size") / 2048)) \
    "$(head -c 32 "$device" | tr -cd 'a-z0-9-')"
  comma=,
done
printf '}\n'

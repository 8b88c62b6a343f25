#!/usr/bin/env bash
# Several real libvirt hypervisors on one Debian 12 machine. Needs root, not KVM.
#
#   up DIR IMAGE [N]                  start N hosts (default 3) with IMAGE as base.qcow2
#   boot DIR HOST NAME OCTET [POOL]   start a hand-made guest at <subnet>.OCTET
#   cut DIR HOST | heal DIR HOST      drop or restore a host's management link
#   off DIR HOST | on DIR HOST        cut or restore a host's power
#   down DIR                          stop everything
#
# Each host has its own network, mount, UTS and PID namespaces, sshd and libvirtd.
# Hosts and guests share one private bridge and have no route beyond it.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
HERE=$(dirname "$(realpath "$0")")
# shellcheck source=host-setup.sh
source "$HERE/host-setup.sh"
# shellcheck source=hand-made-guest.sh
source "$HERE/hand-made-guest.sh"

die() { echo "libvirt lab: $*" >&2; exit 1; }
usage() { sed -n '2,11s/^# \?//p' "$0" >&2; exit 2; }
on() { "$DIR/ssh" "$@"; }
started_at() { cut -d' ' -f22 "/proc/$1/stat" 2>/dev/null || true; }

load() {
  [[ -f $DIR/state ]] || die "no lab in $DIR"
  # shellcheck source=/dev/null
  source "$DIR/state" # ID, N
  NET=10.213.$ID BRIDGE=lvlab$ID
}

need_host() { [[ $1 =~ ^host[0-9]+$ && -d $DIR/hosts/$1 ]] || die "no such host: $1"; }

is_on() {
  local born
  # The start time guards against a pid that has since been reused.
  [[ -s $DIR/hosts/$1/pid ]] && read -r PID born <"$DIR/hosts/$1/pid" && [[ $(started_at "$PID") == "$born" ]]
}

start_host() {
  env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin setsid -f ip netns exec "$BRIDGE-$1" \
    unshare --mount --uts --ipc --pid --fork bash "$HERE/host-init.sh" "$DIR" "$1" \
    </dev/null >"$DIR/hosts/$1/log/init.log" 2>&1
}

stop_host() {
  local try
  is_on "$1" || return 0
  kill -KILL "$PID"
  for ((try = 0; try < 100; try++)); do [[ -e /proc/$PID ]] || break; sleep 0.1; done
  rm "$DIR/hosts/$1/pid"
}

cmd_up() {
  IMAGE=$1
  local count=${2:-3} id i job jobs=()
  [[ $count =~ ^[1-9][0-9]?$ && $count -le 80 ]] || die "N must be from 1 to 80"
  [[ ! -e $DIR/state ]] || die "a lab is already up in $DIR"
  # "down" deletes by name, so never adopt a directory that holds other things.
  [[ ! -d $DIR || -z $(find "$DIR" -mindepth 1 -maxdepth 1) ]] || die "$DIR is not empty"
  mkdir -p "$DIR" /var/{lib,log,cache}/libvirt

  # Creating the bridge claims a subnet, so labs can run side by side.
  for ((id = 0; id < 256; id++)); do
    [[ -z $(ip route show root "10.213.$id.0/24") ]] &&
      ip link add "lvlab$id" type bridge 2>/dev/null && break
  done
  ((id < 256)) || die "cannot create a bridge"
  printf 'ID=%s\nN=%s\n' "$id" "$count" >"$DIR/state"
  load
  trap cmd_down EXIT
  ip link set "$BRIDGE" address "$(printf '02:4c:56:00:%02x:01' "$id")" up
  ip addr add "$NET.1/24" dev "$BRIDGE"

  mkdir "$DIR/shared"
  cp "$IMAGE" "$DIR/shared/"
  ssh-keygen -q -t ed25519 -N '' -C libvirt-lab -f "$DIR/id_ed25519"
  printf '#!/bin/sh\nexec ssh -F %s "$@"\n' "$DIR/ssh_config" >"$DIR/ssh"
  chmod +x "$DIR/ssh"
  for ((i = 1; i <= N; i++)); do
    configure_host "$i"
    wire_host "$i"
    printf 'Host host%s\n  HostName %s\n' "$i" "$NET.$((10 + i))" >>"$DIR/ssh_config"
  done
  cat >>"$DIR/ssh_config" <<CONF
Host *
  User root
  IdentityFile $DIR/id_ed25519
  IdentitiesOnly yes
  UserKnownHostsFile $DIR/known_hosts
  StrictHostKeyChecking yes
  BatchMode yes
  ConnectTimeout 10
CONF

  for ((i = 1; i <= N; i++)); do
    start_host "host$i"
    prepare_host "host$i" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
  trap - EXIT
}

# Packets vanish with no reset. The host's guests stay reachable.
cmd_cut() { load; need_host "$1"; ip link set "${BRIDGE}m${1#host}" nomaster; }
cmd_heal() { load; need_host "$1"; ip link set "${BRIDGE}m${1#host}" master "$BRIDGE"; }

cmd_off() { load; need_host "$1"; stop_host "$1"; }
cmd_on() { cmd_heal "$1"; is_on "$1" || { start_host "$1"; await_host "$1"; }; }

cmd_down() {
  local i
  [[ -f $DIR/state ]] || return 0
  load
  for ((i = 1; i <= N; i++)); do
    stop_host "host$i"
    ip link del "${BRIDGE}m$i" 2>/dev/null || true
    ip link del "${BRIDGE}g$i" 2>/dev/null || true
    ip link del "${BRIDGE}s$i" 2>/dev/null || true
    ip netns del "$BRIDGE-host$i" 2>/dev/null || true
  done
  ip link del "$BRIDGE" 2>/dev/null || true
  rm -rf "${DIR:?}"/{hosts,shared,ssh,ssh_config,known_hosts,id_ed25519,id_ed25519.pub,state}
}

case ${1:-}:$# in
  up:[34] | boot:[56] | cut:3 | heal:3 | off:3 | on:3 | down:2) ;;
  *) usage ;;
esac
((EUID == 0)) || die "run as root"
DIR=$(realpath -m "$2")
[[ $DIR =~ ^[A-Za-z0-9_./-]+$ ]] || die "DIR may hold only letters, digits and _ . / -"
"cmd_$1" "${@:3}"

# shellcheck shell=bash
# Makes one host's files and links. Sourced by lab.sh.

configure_host() {
  local i=$1 h=$DIR/hosts/host$1 j
  mkdir -p "$h"/{etc,libvirt,log/qemu,cache,lib/{images,shared}}
  ssh-keygen -q -t ed25519 -N '' -C "host$i" -f "$h/host_key"
  echo "host$i,$NET.$((10 + i)) $(cut -d' ' -f1,2 "$h/host_key.pub")" >>"$DIR/known_hosts"
  cp "$IMAGE" "$h/lib/images/"

  # All accept the lab key, and all but "visitor" are in the libvirt group. "confined" may not forward a socket,
  # and "minimal" has no virt-ssh-helper either.
  cat >"$h/etc/passwd" <<CONF
root:*:0:0::/run/home/root:/bin/bash
operator:*:61001:61001::/run/home/operator:/bin/bash
visitor:*:61002:61001::/run/home/visitor:/bin/bash
confined:*:61005:61001::/:/bin/sh
minimal:*:61006:61001::/:/bin/sh
libvirt-qemu:*:61003:61003::/nonexistent:/usr/sbin/nologin
sshd:*:61004:65534::/run/sshd:/usr/sbin/nologin
CONF
  printf '%s\n' root:x:0: tty:x:5: lab:x:61001: libvirt:x:61002:operator,confined,minimal \
    libvirt-qemu:x:61003: nogroup:x:65534: >"$h/etc/group"
  printf '%s:*:::::::\n' root operator visitor confined minimal >"$h/etc/shadow"
  : >"$h/etc/resolv.conf"
  {
    echo '127.0.0.1 localhost'
    for ((j = 1; j <= N; j++)); do echo "$NET.$((10 + j)) host$j"; done
  } >"$h/etc/hosts"

  cat >"$h/sshd_config" <<CONF
HostKey $h/host_key
AuthorizedKeysFile /run/authorized_keys
PermitRootLogin prohibit-password
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM no
PidFile /run/sshd.pid
Subsystem sftp internal-sftp
Match User confined,minimal
  AllowTcpForwarding no
  AllowStreamLocalForwarding no
Match User minimal
  SetEnv PATH=/run/minimal
CONF
  cat >"$h/libvirt/libvirtd.conf" <<CONF
host_uuid = "$(cat /proc/sys/kernel/random/uuid)"
unix_sock_group = "libvirt"
unix_sock_rw_perms = "0770"
auth_unix_ro = "none"
auth_unix_rw = "none"
log_outputs = "3:file:/var/log/libvirt/libvirtd.log"
CONF
  cat >"$h/libvirt/qemu.conf" <<CONF
user = "root"
group = "root"
security_driver = "none"
remember_owner = 0
cgroup_controllers = [ ]
namespaces = [ ]
stdio_handler = "file"
max_core = 0
CONF
}

# Three links a host: "mgmt" carries SSH and migration, "uplink" the guests of br0, and "spare" those on macvtap.
wire_host() {
  local i=$1 ns=$BRIDGE-host$1
  ip netns add "$ns"
  ip link add "${BRIDGE}m$i" type veth peer name mgmt netns "$ns"
  ip link add "${BRIDGE}g$i" type veth peer name uplink netns "$ns"
  ip link add "${BRIDGE}s$i" type veth peer name spare netns "$ns"
  ip link set "${BRIDGE}s$i" master "$BRIDGE" up
  ip link set "${BRIDGE}m$i" master "$BRIDGE" up
  ip link set "${BRIDGE}g$i" master "$BRIDGE" up
  ip netns exec "$ns" sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore'
  ip -n "$ns" -batch - <<CONF
link set lo up
addr add $NET.$((10 + i))/24 dev mgmt
link set mgmt up
link add br0 type bridge
link set uplink master br0 up
link set br0 up
link set spare up
CONF
}

await_host() {
  local name=$1 deadline=$((SECONDS + 120))
  until on "$name" test -S /run/libvirt/libvirt-sock 2>/dev/null; do
    ((SECONDS < deadline)) || die "$name did not start: $(tail -n3 "$DIR/hosts/$name"/log/*.log)"
    sleep 0.2
  done
}

prepare_host() {
  local name=$1 pool
  await_host "$name"
  for pool in default:images shared:shared; do
    on "$name" "virsh -q pool-define-as ${pool%:*} dir --target /var/lib/libvirt/${pool#*:} &&
      virsh -q 'pool-autostart ${pool%:*}; pool-start ${pool%:*}'"
  done
  on "$name" virsh -q capabilities >/dev/null # the first QEMU probe is slow
}

#!/usr/bin/env bash
# PID 1 of a host: host-init.sh DIR NAME. When it dies, the kernel ends that host's daemons and guests.
set -euo pipefail
DIR=$1 name=$2 h=$1/hosts/$2
[[ $$ == 1 ]] || { echo "only lab.sh runs this" >&2; exit 1; }
read -r pid _ </proc/self/stat # still the outer /proc, so the outer pid
echo "$pid $(cut -d' ' -f22 "/proc/$pid/stat")" >"$h/pid"
mount -t proc proc /proc
hostname "$name"
mount -t tmpfs -o mode=755 run /run
for file in "$h"/etc/*; do
  [[ ! -e /etc/${file##*/} ]] || mount --bind "$file" "/etc/${file##*/}"
done
mount --bind "$h/libvirt" /etc/libvirt
mount --bind "$h/lib" /var/lib/libvirt
mount --bind "$h/log" /var/log/libvirt
mount --bind "$h/cache" /var/cache/libvirt
mount --bind "$DIR/shared" /var/lib/libvirt/shared

# A small /dev without kvm, so guests are emulated the same way on every machine.
mkdir -p /run/dev/{net,pts,shm}
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev/
mknod -m 666 /run/dev/net/tun c 10 200
ln -s pts/ptmx /run/dev/ptmx
mount --bind /run/dev /dev
mount -t devpts -o newinstance,ptmxmode=666,gid=5 pts /dev/pts

install -d /run/sshd /run/minimal /run/home/root/.ssh
ln -s /bin/nc.openbsd /run/minimal/nc
install -d -o operator /run/home/operator
install -d -o visitor /run/home/visitor
install -m 644 "$DIR/id_ed25519.pub" /run/authorized_keys
# Lets root reach the other hosts, which only peer-to-peer migration needs.
install -m 600 "$DIR"/{id_ed25519,known_hosts} /run/home/root/.ssh/

# Daemons come back when stopped, so a test can restart one.
(while :; do libvirtd || true; sleep 1; done) &
(while :; do /usr/sbin/sshd -D -f "$h/sshd_config" -E "$h/log/sshd.log" || true; sleep 1; done) &
wait

#!/usr/bin/env bash
# Builds OUT/debian-12.qcow2: Debian 12 behind GRUB, set up as in Debian's cloud images, with cloud-init, netplan,
# OpenSSH and the guest agent. Nothing in it calls out. What is slow under emulation and proves nothing is left out.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
out=$1
tmp=$(mktemp -d "$out.XXXXXX")
root=$tmp/root
trap 'rm -rf --one-file-system "$tmp"' EXIT
chmod 755 "$tmp"
mkdir "$tmp/out"

sources=/etc/apt/sources.list.d/debian.sources
[[ -f $sources ]] || sources=/etc/apt/sources.list
packages=tiny-initramfs,linux-image-cloud-amd64,grub-pc-bin,systemd-sysv,udev,dbus,systemd-resolved,netplan.io
packages+=,cloud-init,cloud-guest-utils,openssh-server,qemu-guest-agent,sudo,e2fsprogs,fdisk,iproute2
mmdebstrap --quiet --variant=apt --include="$packages" --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' bookworm "$root" "$sources"

version=$(ls "$root/lib/modules")
chroot "$root" mktirfs -o "/boot/initrd.img-$version" -m no -M no --include-modules=virtio_pci,virtio_blk "$version"

cat >"$root/etc/cloud/cloud.cfg.d/99-lab.cfg" <<CFG
datasource_list: [ NoCloud ]
ssh_genkeytypes: [ ed25519 ]
cloud_init_modules: [ bootcmd, write-files, growpart, resizefs, disk_setup, mounts, set_hostname, update_hostname, users-groups, ssh ]
cloud_config_modules: [ runcmd ]
cloud_final_modules: [ scripts-user, final-message ]
CFG
mkdir -p "$root/etc/systemd/resolved.conf.d" "$root"/boot/grub/{i386-pc,fonts}
printf '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n' >"$root/etc/systemd/resolved.conf.d/offline.conf"
chroot "$root" systemctl -q mask {apt-daily,apt-daily-upgrade,e2scrub_all,fstrim,dpkg-db-backup}.timer \
  {systemd-timesyncd,e2scrub_reap,ldconfig,systemd-journal-catalog-update,systemd-pstore,getty-static,getty@tty1}.service \
  modprobe@{drm,efi_pstore,fuse,loop,dm_mod,configfs}.service sys-kernel-{debug,tracing,config}.mount dev-hugepages.mount
echo '/dev/vda1 / ext4 defaults 0 0' >"$root/etc/fstab"
echo debian >"$root/etc/hostname"
printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
rm -f "$root"/etc/ssh/ssh_host_*
: >"$root/etc/machine-id"

# With "gfxterm" among its outputs, this GRUB never reaches the kernel on a machine that has no video device.
cat >"$root/boot/grub/grub.cfg" <<CFG
if loadfont unicode; then
  set gfxmode=auto
  insmod all_video
  insmod gfxterm
fi
serial --speed=115200
terminal_output gfxterm serial
set timeout=0
menuentry 'Debian GNU/Linux' {
  echo 'Loading Linux ...'
  linux /boot/vmlinuz-$version root=/dev/vda1 rw console=ttyS0,115200 quiet no_timer_check cryptomgr.notests mitigations=off
  initrd /boot/initrd.img-$version
}
CFG
cp "$root"/usr/lib/grub/i386-pc/*.{mod,lst} "$root/boot/grub/i386-pc/"
cp "$root/usr/share/grub/unicode.pf2" "$root/boot/grub/fonts/"
chroot "$root" grub-mkimage -O i386-pc -o /boot/grub/core.img -p '(hd0,msdos1)/boot/grub' biosdisk part_msdos ext2

# One partition at 1 MiB. GRUB goes in the MBR and the gap behind it.
truncate -s 1025M "$tmp/disk"
echo 'start=2048, type=83, bootable' | sfdisk -q "$tmp/disk"
mke2fs -q -t ext4 -d "$root" -E offset=1048576 "$tmp/disk" 1024M
dd if="$root/usr/lib/grub/i386-pc/boot.img" of="$tmp/disk" bs=440 count=1 conv=notrunc status=none
dd if="$root/boot/grub/core.img" of="$tmp/disk" bs=512 seek=1 conv=notrunc status=none
qemu-img convert -O qcow2 "$tmp/disk" "$tmp/out/debian-12.qcow2"
mv -T "$tmp/out" "$out"

#!/usr/bin/env bash
# Builds the sample guest as OUT/base.qcow2, which boots under BIOS and UEFI.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(realpath "$0")")
out=$1
cmdline='console=ttyS0 quiet no_timer_check cryptomgr.notests scsi_mod.scan=sync'
tmp=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$tmp"' EXIT
root=$tmp/root
mkdir -p "$root"/{bin,dev,proc,sys,mnt,tmp,modules,www/cgi-bin} "$tmp"/{out,agent/bin}

# Packages are only unpacked, so this machine's boot loader and services are left alone.
unpack() {
  (cd "$tmp" && apt-get -qq -o APT::Sandbox::User=root download "$1" >&2)
  dpkg-deb -x "$tmp/$1"_*.deb "$tmp/unpacked"
}
package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2}')
version=${package#linux-image-}
unpack "$package"
unpack qemu-guest-agent

cp "$tmp/unpacked/boot/vmlinuz-$version" "$tmp/vmlinuz"
depmod -b "$tmp/unpacked" "$version"
modprobe -d "$tmp/unpacked" -S "$version" -C /dev/null --show-depends -a \
  virtio_pci virtio_scsi ata_piix sr_mod virtio_blk virtio_net virtio_balloon virtio_console \
  isofs vfat nls_cp437 nls_ascii nls_utf8 button evdev |
  awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
  while read -r module; do cp "$module" "$root/modules/"; basename "$module"; done >"$tmp/order"
mv "$tmp/order" "$root/modules/"

cp /bin/busybox "$root/bin/"
install "$here"/guest/{init,online-cpus,take-lease} "$root/"
install "$here/guest/health.cgi" "$root/www/cgi-bin/index.cgi"
install "$here/guest/disks.cgi" "$root/www/cgi-bin/disks"
(cd "$root" && find . | cpio --quiet -o -H newc | gzip -1) >"$tmp/initrd.gz"

# The agent stays out of the initrd, so that only a guest that asks for it pays to load it.
cp "$tmp/unpacked/usr/sbin/qemu-ga" "$tmp/agent/bin/"
ldd "$tmp/agent/bin/qemu-ga" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$tmp/agent"
tar -cf "$tmp/agent.tar" -C "$tmp/agent" .

cat >"$tmp/syslinux.cfg" <<CFG
DEFAULT guest
LABEL guest
  KERNEL /vmlinuz
  APPEND initrd=/initrd.gz $cmdline
CFG
echo 0 >"$tmp/boots"
disk=$tmp/disk.raw
mkfs.vfat -C -n LABGUEST "$disk" 32768 >/dev/null
mcopy -i "$disk" "$tmp"/{vmlinuz,initrd.gz,agent.tar,syslinux.cfg,boots} ::
mmd -i "$disk" ::EFI ::EFI/BOOT
mcopy -i "$disk" /usr/lib/SYSLINUX.EFI/efi64/syslinux.efi ::EFI/BOOT/BOOTX64.EFI
mcopy -i "$disk" /usr/lib/syslinux/modules/efi64/ldlinux.e64 "$tmp/syslinux.cfg" ::EFI/BOOT/
syslinux --install "$disk"
qemu-img convert -O qcow2 "$disk" "$tmp/out/base.qcow2"
mv -T "$tmp/out" "$out"

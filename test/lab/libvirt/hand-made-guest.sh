# shellcheck shell=bash
# A guest made with virsh alone, as a stranger or for adoption. Sourced by lab.sh.

cmd_boot() {
  local host=$1 name=$2 octet=$3 pool=${4:-default} seed images
  load
  need_host "$host"
  [[ $name =~ ^[a-z][a-z0-9-]*$ ]] || die "bad guest name: $name"
  [[ $octet =~ ^[12][0-9][0-9]$ && $octet -le 254 ]] || die "OCTET must be from 100 to 254"
  case $pool in
    default) images=/var/lib/libvirt/images ;;
    shared) images=/var/lib/libvirt/shared ;;
    *) die "POOL must be default or shared" ;;
  esac
  seed=$DIR/hosts/$host/seed-$name
  mkdir -p "$seed"
  printf 'instance-id: %s\nlocal-hostname: %s\n' "$name" "$name" >"$seed/meta-data"
  printf '#cloud-config\n' >"$seed/user-data"
  printf 'version: 2\nethernets:\n  eth0:\n    addresses: [%s/24]\n' "$NET.$octet" >"$seed/network-config"
  on "$host" "virsh -q vol-create-as $pool $name.qcow2 32M --format qcow2 \
      --backing-vol base.qcow2 --backing-vol-format qcow2 &&
    genisoimage -quiet -V cidata -J -r -o $images/$name-seed.iso $seed &&
    virsh -q pool-refresh $pool && virsh -q define /dev/stdin && virsh -q start $name" <<XML
<domain type='qemu'>
  <name>$name</name>
  <maxMemory slots='4' unit='MiB'>2048</maxMemory>
  <memory unit='MiB'>256</memory>
  <vcpu current='1'>4</vcpu>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <features><acpi/></features>
  <cpu><numa><cell id='0' cpus='0-3' memory='256' unit='MiB'/></numa></cpu>
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='$images/$name.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw'/>
      <source file='$images/$name-seed.iso'/>
      <target dev='vdb' bus='virtio'/>
      <readonly/>
    </disk>
    <interface type='bridge'>
      <mac address='$(printf '52:54:00:4c:%02x:%02x' "$ID" "$octet")'/>
      <source bridge='br0'/>
      <model type='virtio'/>
      <driver name='qemu'/>
      <rom enabled='no'/>
    </interface>
    <serial type='pty'><log file='/var/log/libvirt/qemu/$name-console.log'/></serial>
    <controller type='usb' model='none'/>
  </devices>
</domain>
XML
  echo "http://$NET.$octet/"
}

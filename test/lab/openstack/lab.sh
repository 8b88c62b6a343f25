#!/usr/bin/env bash
# A private OpenStack control plane (Zed, from Debian 12) on 127.0.0.1. Keystone, Nova, Placement, Glance, Neutron and
# Cinder are real. Hypervisors and storage are fakes, so no guest runs, no packet is switched and no byte is stored.
set -euo pipefail
HERE=$(dirname "$(realpath "$0")")

usage() {
  cat >&2 <<'EOF'
usage: lab.sh up DIR [N]   start a fresh lab with N compute hosts (default 3)
       lab.sh down DIR     stop it; state and logs stay in DIR
       lab.sh off DIR HOST cut the power of one compute host
       lab.sh on DIR HOST  switch it on again

`up` writes DIR/clouds.yaml (clouds "lab" and "lab-admin") and DIR/lab.json, and reads:
  LAB_PORT        first of ten consecutive ports (28740)
  LAB_PAGE_SIZE   largest page that a service returns (5)

DIR/etc/boot-seconds holds the time that a guest takes to boot, and can be edited while the lab runs.
To make a hypervisor step fail, set the server's metadata key lab_fail to one of
spawn, migrate_disk_and_power_off, finish_migration, pre_live_migration.
EOF
  exit 2
}

die() { echo "openstack lab: $*" >&2; exit 1; }
say() { echo "[${SECONDS}s] $*" >&2; }

source "$HERE/processes.sh"
source "$HERE/config.sh"

start_database() {
  local options=(--no-defaults --datadir="$DIR/state/mariadb" --user="$(id -un)" --skip-name-resolve
    --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0 --innodb-file-per-table=0 --debug-no-sync)
  start mariadb-install mariadb-install-db "${options[@]}" --skip-test-db --force
  finish mariadb-install
  start mariadb /usr/sbin/mariadbd "${options[@]}" --bind-address=127.0.0.1 --port="$DB_PORT" \
    --socket=mariadb.sock --pid-file=mariadb.pid --max-connections=500 --init-file="$DIR/etc/mariadb.sql"
  await mariadb "$DB_PORT"
}

start_bus() {
  start epmd "${LAUNCH[@]}" epmd "$EPMD_PORT"
  await epmd "$EPMD_PORT"
  start rabbitmq env ERL_EPMD_PORT="$EPMD_PORT" ERL_INETRC="$DIR/etc/inetrc" \
    ERL_FLAGS='-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none' \
    RABBITMQ_NODENAME=lab@localhost RABBITMQ_DIST_PORT="$ERLANG_PORT" RABBITMQ_LOGS=- \
    RABBITMQ_CONF_ENV_FILE=/dev/null RABBITMQ_CONFIG_FILE="$DIR/etc/rabbitmq.conf" \
    RABBITMQ_ADVANCED_CONFIG_FILE="$DIR/etc/advanced.config" \
    RABBITMQ_ENABLED_PLUGINS_FILE="$DIR/etc/rabbitmq-plugins" \
    RABBITMQ_MNESIA_BASE="$DIR/state/rabbitmq" RABBITMQ_LOG_BASE="$DIR/log" \
    /usr/lib/rabbitmq/bin/rabbitmq-server
}

start_compute() {
  start "$1" "${LAUNCH[@]}" nova.cmd.compute:main --config-file "$DIR/etc/nova.conf" --config-file "$DIR/etc/$1.conf"
}

# once NAME COMMAND...: run to the end.
once() { start "$@"; finish "$1"; }
nova_manage() { once nova-manage "${LAUNCH[@]}" nova.cmd.manage:main "${NOVA_CONF[@]}" "$@"; }
keystone_manage() {
  once keystone-manage "${LAUNCH[@]}" keystone.cmd.manage:main --config-file "$DIR/etc/keystone.conf" "$@"
}
seed() { once seed /usr/bin/python3 "$HERE/python/seed.py" "$1" "$DIR"; }

up() {
  local hosts=$1 base=${LAB_PORT:-28740} n
  [[ $hosts =~ ^[1-9][0-9]?$ ]] || die "N must be a number from 1 to 99"
  [[ $DIR =~ ^[A-Za-z0-9_./+-]+$ ]] || die "DIR may contain only letters, digits and _ . / + -"
  [[ -z $(ls -A "$DIR" 2>/dev/null) ]] || die "$DIR is not empty"
  [[ -d /usr/lib/python3/dist-packages/nova ]] || die "the packages are missing: start the lab through index.ts"
  for n in {0..9}; do
    if listening $((base + n)); then die "port $((base + n)) is taken; set LAB_PORT"; fi
  done

  KEYSTONE_PORT=$base NOVA_PORT=$((base + 1)) PLACEMENT_PORT=$((base + 2))
  GLANCE_PORT=$((base + 3)) NEUTRON_PORT=$((base + 4)) CINDER_PORT=$((base + 5)) DB_PORT=$((base + 9))
  AMQP_PORT=$((base + 6)) ERLANG_PORT=$((base + 7)) EPMD_PORT=$((base + 8))
  IDENTITY=http://127.0.0.1:$KEYSTONE_PORT/v3
  PAGE_SIZE=${LAB_PAGE_SIZE:-5}
  PASSWORD=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
  NOVA_CONF=(--config-file "$DIR/etc/nova-db.conf" --config-file "$DIR/etc/nova.conf")
  CLEAN_ENV+=(OS_KEYSTONE_CONFIG_DIR="$DIR/etc" OS_PLACEMENT_CONFIG_DIR="$DIR/etc" OS_BOOTSTRAP_PASSWORD="$PASSWORD"
    LAB_PASSWORD="$PASSWORD" LAB_PORT="$base" LAB_HOSTS="$hosts")

  umask 077
  mkdir -p "$DIR"/{etc,lib,log,run,tmp,state/{keys,locks,instances}}
  write_config
  mkdir "$DIR/lib/lab.egg-info"
  printf 'Metadata-Version: 1.0\nName: lab\nVersion: 1\n' >"$DIR/lib/lab.egg-info/PKG-INFO"
  printf '[neutron.ml2.mechanism_drivers]\nlab = lab_ml2:BindAnywhere\n' >"$DIR/lib/lab.egg-info/entry_points.txt"
  cd "$DIR"
  trap 'down 2>/dev/null' EXIT

  say "database and message bus"
  start_bus
  start_database

  say "schemas"
  start neutron-manage "${LAUNCH[@]}" neutron.db.migration.cli:main --config-file etc/neutron.conf upgrade heads
  keystone_manage db_sync
  keystone_manage fernet_setup --keystone-user "$(id -u)" --keystone-group "$(id -g)"
  keystone_manage bootstrap --bootstrap-region-id RegionOne \
    --bootstrap-public-url "$IDENTITY" --bootstrap-internal-url "$IDENTITY" --bootstrap-admin-url "$IDENTITY"
  start keystone "${LAUNCH[@]}" serve "$KEYSTONE_PORT" keystone.server.wsgi:initialize_public_application
  start placement "${LAUNCH[@]}" serve "$PLACEMENT_PORT" placement.wsgi:init_application
  start glance-manage "${LAUNCH[@]}" glance.cmd.manage:main --config-file etc/glance.conf db_sync
  start cinder-manage "${LAUNCH[@]}" cinder.cmd.manage:main --config-file etc/cinder.conf db sync
  nova_manage api_db sync
  nova_manage cell_v2 map_cell0
  nova_manage cell_v2 create_cell --name cell1
  nova_manage db sync
  finish glance-manage
  finish cinder-manage
  await keystone "$KEYSTONE_PORT"
  seed identity
  await placement "$PLACEMENT_PORT"
  await rabbitmq "$AMQP_PORT"

  say "services"
  start glance "${LAUNCH[@]}" glance.cmd.api:main --config-file "$DIR/etc/glance.conf"
  start nova-conductor "${LAUNCH[@]}" nova.cmd.conductor:main "${NOVA_CONF[@]}"
  start nova-scheduler "${LAUNCH[@]}" nova.cmd.scheduler:main "${NOVA_CONF[@]}"
  start nova-api "${LAUNCH[@]}" nova.cmd.api_os_compute:main "${NOVA_CONF[@]}"
  for n in scheduler volume api; do
    start "cinder-$n" "${LAUNCH[@]}" "cinder.cmd.$n:main" --config-file "$DIR/etc/cinder.conf"
  done
  finish neutron-manage
  start neutron "${LAUNCH[@]}" neutron.cmd.eventlet.server:main --config-file "$DIR/etc/neutron.conf"
  await nova-api "$NOVA_PORT"
  for ((n = 1; n <= hosts; n++)); do
    printf '[DEFAULT]\nhost = compute%s\n' "$n" >"etc/compute$n.conf"
    start_compute "compute$n"
  done
  await glance "$GLANCE_PORT"
  await cinder-api "$CINDER_PORT"
  await neutron "$NEUTRON_PORT"

  say "flavors, image and network"
  seed resources
  nova_manage cell_v2 discover_hosts
  seed verify

  trap - EXIT
  say "ready: export OS_CLIENT_CONFIG_FILE=$DIR/clouds.yaml OS_CLOUD=lab"
}

DIR=$(realpath -m "${2:-.}")
LAUNCH=(/usr/bin/python3 -B "$HERE/python/launch.py")
# Nothing is inherited: no proxy, and no OS_* variable naming a real cloud.
CLEAN_ENV=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 HOME="$DIR/state" TMPDIR="$DIR/tmp"
  EVENTLET_NO_GREENDNS=yes PYTHONWARNINGS=ignore OPENBLAS_NUM_THREADS=1 PYTHONPATH="$DIR/lib")

case "${1:-}:$#" in
  up:2 | up:3) up "${3:-3}" ;;
  down:2) down ;;
  off:3) halt "$DIR/run/$3.pid" ;;
  on:3) cd "$DIR" && start_compute "$3" ;;
  *) usage ;;
esac

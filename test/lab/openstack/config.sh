# Sourced by lab.sh: writes each service's configuration.

database() { echo "mysql+pymysql://lab:$PASSWORD@127.0.0.1:$DB_PORT/$1"; }

# A config section that logs in as the service user.
login() {
  cat <<EOF
[$1]
auth_type = password
auth_url = $IDENTITY
username = service
password = $PASSWORD
project_name = service
user_domain_id = default
project_domain_id = default
region_name = RegionOne
EOF
}

common() {
  login keystone_authtoken
  cat <<EOF
www_authenticate_uri = $IDENTITY
service_token_roles_required = true
[oslo_concurrency]
lock_path = $DIR/state/locks
EOF
}

write_config() {
  local etc=$DIR/etc bus="rabbit://lab:$PASSWORD@127.0.0.1:$AMQP_PORT/"

  cat >"$etc/mariadb.sql" <<EOF
CREATE USER lab@'127.0.0.1' IDENTIFIED BY '$PASSWORD';
$(for name in keystone placement glance neutron nova nova_api nova_cell0 cinder; do
    echo "CREATE DATABASE $name CHARACTER SET utf8;"
    echo "GRANT ALL ON $name.* TO lab@'127.0.0.1';"
  done)
EOF

  echo '[].' >"$etc/rabbitmq-plugins"
  cat >"$etc/rabbitmq.conf" <<EOF
listeners.tcp.1 = 127.0.0.1:$AMQP_PORT
distribution.listener.interface = 127.0.0.1
default_user = lab
default_pass = $PASSWORD
cluster_name = lab
EOF
  # Erlang resolves names from this file only, never through DNS.
  printf '%s\n' '{lookup, [file]}.' '{host, {127,0,0,1}, ["localhost"]}.' >"$etc/inetrc"

  cat >"$etc/keystone.conf" <<EOF
[database]
connection = $(database keystone)
[cache]
backend = oslo_cache.dict
[identity]
password_hash_rounds = 4
[token]
expiration = 3600
[fernet_tokens]
key_repository = $DIR/state/keys
[fernet_receipts]
key_repository = $DIR/state/keys
[credential]
key_repository = $DIR/state/credential-keys
EOF

  cat >"$etc/placement.conf" <<EOF
[placement_database]
connection = $(database placement)
sync_on_startup = true
$(common)
EOF

  cat >"$etc/glance.conf" <<EOF
[DEFAULT]
bind_host = 127.0.0.1
bind_port = $GLANCE_PORT
workers = 0
api_limit_max = $PAGE_SIZE
enabled_backends = files:file
enabled_import_methods = [glance-direct]
[database]
connection = $(database glance)
[glance_store]
default_backend = files
[files]
filesystem_store_datadir = $DIR/state/images
[os_glance_staging_store]
filesystem_store_datadir = $DIR/state/image-staging
[os_glance_tasks_store]
filesystem_store_datadir = $DIR/state/image-tasks
[paste_deploy]
flavor = keystone
config_file = $etc/paste.ini
$(common)
EOF

  cat >"$etc/neutron.conf" <<EOF
[DEFAULT]
host = control
bind_host = 127.0.0.1
bind_port = $NEUTRON_PORT
api_workers = 1
rpc_workers = 0
rpc_state_report_workers = 0
api_paste_config = $etc/paste.ini
state_path = $DIR/state
transport_url = $bus
core_plugin = ml2
service_plugins = router
dhcp_agent_notification = false
pagination_max_limit = $PAGE_SIZE
[database]
connection = $(database neutron)
[ml2]
type_drivers = local
tenant_network_types = local
mechanism_drivers = lab
extension_drivers = port_security
$(login nova)
$(login placement)
$(common)
EOF

  cat >"$etc/cinder.conf" <<EOF
[DEFAULT]
host = control
my_ip = 127.0.0.1
osapi_volume_listen = 127.0.0.1
osapi_volume_listen_port = $CINDER_PORT
osapi_volume_workers = 1
osapi_max_limit = $PAGE_SIZE
api_paste_config = $etc/paste.ini
state_path = $DIR/state
transport_url = $bus
enabled_backends = lab
glance_api_servers = http://127.0.0.1:$GLANCE_PORT
scheduler_driver_init_wait_time = 5
# The scheduler may miss the back end's first report, and by default the next takes up to two minutes.
backend_stats_polling_interval = 5
periodic_interval = 5
periodic_fuzzy_delay = 0
quota_volumes = 20
[lab]
volume_driver = lab_storage.NoStorage
[database]
connection = $(database cinder)
$(login nova)
$(common)
EOF

  # Kept apart because compute hosts must not see the databases.
  cat >"$etc/nova-db.conf" <<EOF
[api_database]
connection = $(database nova_api)
[database]
connection = $(database nova)
EOF

  cat >"$etc/nova.conf" <<EOF
[DEFAULT]
host = control
my_ip = 127.0.0.1
enabled_apis = osapi_compute
osapi_compute_listen = 127.0.0.1
osapi_compute_listen_port = $NOVA_PORT
osapi_compute_workers = 1
state_path = $DIR/state
transport_url = $bus
compute_driver = fake.FakeDriver
cpu_allocation_ratio = 1.0
ram_allocation_ratio = 1.0
reserved_host_memory_mb = 0
[api]
max_limit = $PAGE_SIZE
[wsgi]
api_paste_config = $etc/paste.ini
[conductor]
workers = 1
[scheduler]
workers = 1
[filter_scheduler]
# Injected failures must not steer later placements.
build_failure_weight_multiplier = 0
[quota]
instances = 50
cores = 200
ram = 409600
[vnc]
enabled = false
$(login service_user)
send_service_user_token = true
$(login placement)
$(login neutron)
$(login cinder)
$(common)
EOF
  echo "0" >"$etc/boot-seconds"
  cp "$HERE/paste.ini" "$etc"
}

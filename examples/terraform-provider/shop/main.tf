terraform {
  required_providers {
    drover = { source = "localhost/drover/drover" }
  }
}

provider "drover" {
  cluster = {
    drivers = [{ type = "libvirt", hosts = var.hosts, ssh = var.ssh }]
    store   = { type = "file", path = ".drover" }
    pools   = { lan = var.lan, ports = { range = [20000, 20999] } }
  }
}

resource "drover_fleet" "shop" {
  # The fleet's name owns the VMs, so each workspace has its own, and a copy of this folder is refused.
  take_over = false

  fleet = {
    name = "shop-${terraform.workspace}"
    groups = [{
      name  = "web"
      count = 4
      vm = {
        image    = var.image
        cpus     = 1
        memory   = var.memory
        storage  = "shared"
        networks = [{ network = "br0", pool = "lan" }]
      }
      rollout = { minAvailable = "50%", health = { http = { port = 80 } }, healthTimeout = var.health_timeout }
    }]
  }
}

resource "drover_allocation" "port" {
  count     = 10
  pool      = "ports"
  take_over = false
  key       = "shop-${terraform.workspace}/worker-${count.index}"
}

ephemeral "drover_tunnel" "web" {
  via = var.bastion
  to  = "${drover_fleet.shop.vms["web-1"].address}:80"
  ssh = var.ssh
}

# Anything that refers to the tunnel keeps it open: a provisioner, as here, or another provider's configuration.
resource "terraform_data" "smoke_test" {
  provisioner "local-exec" {
    command     = var.smoke_test
    environment = { URL = "http://${ephemeral.drover_tunnel.web.host}:${ephemeral.drover_tunnel.web.port}/" }
  }
}

output "addresses" {
  value = { for key, vm in drover_fleet.shop.vms : key => vm.address }
}

output "ports" {
  value = drover_allocation.port[*].value
}

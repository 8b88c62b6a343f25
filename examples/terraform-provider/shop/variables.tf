variable "hosts" {
  description = "libvirt URIs, such as qemu+ssh://hv1/system. Each host has the storage pool \"shared\" and the bridge br0."
  type        = list(string)
}

variable "bastion" {
  description = "An SSH server that reaches the VMs."
  type        = string
}

variable "ssh" {
  description = "The options of drover/ssh."
  type        = any
  default     = {}
}

variable "lan" {
  description = "The address pool: { cidr, gateway, range }."
  type        = any
}

variable "image" {
  description = "An image that serves HTTP on port 80."
  type        = string
}

variable "memory" {
  default = "2GiB"
}

variable "health_timeout" {
  default = "5m"
}

variable "smoke_test" {
  default = "curl --fail \"$URL\""
}

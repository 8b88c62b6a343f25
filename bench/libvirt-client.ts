export { createCluster, memoryStore } from "drover";
export { libvirt } from "drover/libvirt";

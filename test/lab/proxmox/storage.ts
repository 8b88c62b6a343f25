import type { Routes } from "./access.js";
import { badParameters, Failure, storageOf } from "./syntax.js";

export const storageRoutes: Routes = {
  "GET /nodes/{node}/storage/{storage}/content": ({ cluster, node, params, can, need }) => {
    const { storage = "", content, vmid } = params;
    const path = `/storage/${storage}`;
    if (!can(path, "Datastore.AllocateSpace")) need(path, "Datastore.Audit");
    cluster.storage(storage, node);
    const volumes = cluster.volumes.filter((volume) => (volume.node ?? node) === node);
    const files = [...cluster.files, ...(cluster.node(node).files ?? [])];
    return [
      ...volumes.map(({ volid, owner, bytes }) => ({ volid, content: "images", vmid: owner, size: bytes })),
      ...files.map((volid) => ({ volid, content: volid.split(/[:/]/)[1] })),
      ...cluster
        .uploadsOn(node)
        .map(({ volid, ctime, data }) => ({ volid, content: "import", ctime, size: data.length })),
    ]
      .filter((row) => storageOf(row.volid) === storage && (content ?? row.content) === row.content)
      .filter((row) => vmid === undefined || ("vmid" in row && row.vmid === Number(vmid)))
      .filter((row) => row.content !== "snippets" || can(path, "Datastore.Allocate"));
  },
  "POST /nodes/{node}/storage/{storage}/upload": (call) => {
    const { cluster, node, file } = call;
    const { storage: id = "", content = "", filename = "" } = call.params;
    call.need(`/storage/${id}`, "Datastore.AllocateTemplate");
    const storage = cluster.storage(id, node);
    if (!/^[\w.+=-]+\.(ova|qcow2|raw|vmdk)$/.test(filename))
      throw badParameters({ filename: "invalid filename or wrong extension" });
    if (!storage.content.includes(content)) throw new Failure(`storage '${id}' does not support '${content}' content`);
    if (!file) throw new Failure("missing temporary file name");
    return cluster.tasks.fork(call, "imgcopy", "", () => {
      const ctime = Math.floor(cluster.settings.clock.now() / 1000);
      cluster.uploads.add({ volid: `${id}:import/${filename}`, node: storage.shared ? null : node, data: file, ctime });
    });
  },
  "DELETE /nodes/{node}/storage/{storage}/content/{volume}": (call) => {
    const { cluster, node, params } = call;
    call.need(`/storage/${params.storage}`, "Datastore.Allocate");
    const upload = cluster.uploadsOn(node).find(({ volid }) => volid === params.volume);
    return cluster.tasks.fork(call, "imgdel", params.storage!, () => upload && cluster.uploads.delete(upload));
  },
};

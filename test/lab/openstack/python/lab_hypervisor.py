"""Gives Nova's fake hypervisor a size, a boot time, a TPM, snapshots and steps that can be made to fail."""
import io, time

STEPS = ("spawn", "migrate_disk_and_power_off", "finish_migration", "pre_live_migration")


def install():
    from nova import objects
    objects.register_all()
    from nova.virt.fake import FakeDriver
    FakeDriver.vcpus, FakeDriver.memory_mb, FakeDriver.local_gb = 32, 65536, 1000
    FakeDriver.get_host_ip_addr = lambda self: "127.0.0.1"
    FakeDriver.capabilities["supports_extend_volume"] = True

    report, snapshot = FakeDriver.update_provider_tree, FakeDriver.snapshot

    def report_tpm(self, tree, node, *args, **kwargs):
        report(self, tree, node, *args, **kwargs)
        tree.add_traits(node, "COMPUTE_SECURITY_TPM_2_0")

    def upload_snapshot(self, context, instance, image_id, update_task_state):
        from nova.image import glance
        snapshot(self, context, instance, image_id, update_task_state)
        formats = {"disk_format": "raw", "container_format": "bare"}
        glance.API().update(context, image_id, formats, io.BytesIO(bytes(1024)))

    FakeDriver.update_provider_tree, FakeDriver.snapshot = report_tpm, upload_snapshot

    def instrument(step):
        original = getattr(FakeDriver, step)

        def run(*args, **kwargs):
            server = next(a for a in (*args, *kwargs.values()) if isinstance(a, objects.Instance))
            if server.metadata.get("lab_fail") == step:
                raise RuntimeError(f"injected failure in {step}")
            if step == "spawn" and server.task_state != "migrating":
                with open("etc/boot-seconds") as file:
                    time.sleep(float(file.read()))
            return original(*args, **kwargs)

        setattr(FakeDriver, step, run)

    for step in STEPS:
        instrument(step)

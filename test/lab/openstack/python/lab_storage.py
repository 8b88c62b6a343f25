from cinder.volume import driver


class NoStorage(driver.VolumeDriver):
    """A Cinder back end that agrees to everything and stores no byte."""

    def _agree(self, *args, **kwargs):
        pass

    check_for_setup_error = create_volume = delete_volume = extend_volume = _agree
    create_export = ensure_export = remove_export = terminate_connection = copy_image_to_volume = _agree
    create_snapshot = delete_snapshot = _agree

    def revert_to_snapshot(self, context, volume, snapshot):
        with open("log/reverts.log", "a") as log:
            print(volume.id, snapshot.id, file=log)

    def snapshot_revert_use_temp_snapshot(self):
        return False

    def clone_image(self, *args, **kwargs):
        return None, True

    def initialize_connection(self, volume, connector, **kwargs):
        return {"driver_volume_type": "fake", "data": {"volume_id": volume.id}}

    def get_volume_stats(self, refresh=False):
        return {"volume_backend_name": "lab", "vendor_name": "lab", "driver_version": "1", "storage_protocol": "iSCSI",
                "total_capacity_gb": "infinite", "free_capacity_gb": "infinite", "reserved_percentage": 0}

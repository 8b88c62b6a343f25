from neutron_lib.plugins.ml2 import api


class BindAnywhere(api.MechanismDriver):
    """Binds every port on every host, so that no agent is needed."""

    connectivity = "l2"

    def initialize(self):
        pass

    def bind_port(self, context):
        segment = context.segments_to_bind[0]
        context.set_binding(segment[api.ID], "bridge", {"port_filter": True}, status="ACTIVE")

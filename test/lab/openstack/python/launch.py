"""launch.py [serve PORT] MODULE:FUNCTION ARGS... | launch.py epmd PORT"""
import gc, importlib, os, socket, sys

# With the default thresholds, these services spend much of their time in the garbage collector.
gc.set_threshold(100_000, 20, 100)

args = sys.argv[1:]
if args[0] == "epmd":
    # Given a ready socket, epmd opens none of its own (it would add ::1).
    listener = socket.create_server(("127.0.0.1", int(args[1])))
    os.dup2(listener.fileno(), 3)
    os.set_inheritable(3, True)
    os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
    os.execvp("epmd", ["epmd", "-systemd", "-port", args[1]])

port = None
if args[0] == "serve":
    port, args = int(args[1]), args[2:]
module, function = args[0].split(":")
sys.argv = [module, *args[1:]]
if module.startswith("nova."):
    import nova.monkey_patch
elif module.startswith(("neutron.cmd.", "glance.cmd.api", "cinder.cmd.api", "cinder.cmd.scheduler", "cinder.cmd.volume")):
    import eventlet
    eventlet.monkey_patch()

# Some defaults are worked out at import time from DNS and the routing table.
from oslo_utils import netutils
netutils.get_my_ipv4 = lambda: "127.0.0.1"
socket.getfqdn = lambda name="": "localhost"

main = getattr(importlib.import_module(module), function)

if module == "nova.cmd.compute":
    import lab_hypervisor
    lab_hypervisor.install()

if port:
    import waitress
    waitress.serve(main(), host="127.0.0.1", port=port)
else:
    sys.exit(main())

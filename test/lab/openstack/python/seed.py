"""seed.py identity|resources|verify DIR: fills the lab through its public APIs."""
import json, os, sys, time
import requests, yaml

stage, root = sys.argv[1:]
password, base = os.environ["LAB_PASSWORD"], int(os.environ["LAB_PORT"])
hosts = [f"compute{n + 1}" for n in range(int(os.environ["LAB_HOSTS"]))]
paths = {"identity": "/v3", "compute": "/v2.1", "placement": "", "image": "", "network": "", "volumev3": "/v3"}
urls = {kind: f"http://127.0.0.1:{base + n}{path}" for n, (kind, path) in enumerate(paths.items())}
accounts = {"admin": "admin", "member": "lab"}  # user: project
http = requests.Session()


def call(method, kind, path, body=None, **options):
    reply = http.request(method, urls[kind] + path, json=body, timeout=120, **options)
    if not reply.ok:
        sys.exit(f"{method} {kind} {path}: {reply.status_code} {reply.text}")
    return reply


def create(kind, path, key, **fields):
    return call("POST", kind, path, {key: fields}).json()[key]["id"]


def log_in(user):
    domain = {"id": "default"}
    who = {"user": {"name": user, "domain": domain, "password": password}}
    scope = {"project": {"name": accounts[user], "domain": domain}}
    auth = {"identity": {"methods": ["password"], "password": who}, "scope": scope}
    reply = call("POST", "identity", "/auth/tokens", {"auth": auth})
    http.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]
    return reply.json()["token"]["project"]["id"]


def wait_for(what, check):
    deadline = time.monotonic() + 600
    while not check():
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting for {what}")
        time.sleep(0.3)


def identity():
    roles = {role["name"]: role["id"] for role in call("GET", "identity", "/roles").json()["roles"]}
    roles["service"] = create("identity", "/roles", "role", name="service")
    for name, project, granted in (("service", "service", ["admin", "service"]), ("member", "lab", ["member"])):
        project_id = create("identity", "/projects", "project", name=project, domain_id="default")
        user_id = create("identity", "/users", "user", name=name, password=password, domain_id="default")
        for role in granted:
            call("PUT", "identity", f"/projects/{project_id}/users/{user_id}/roles/{roles[role]}")
    # The administrator works in the member's project, so that both see the same servers.
    admin = call("GET", "identity", "/users?name=admin").json()["users"][0]["id"]
    call("PUT", "identity", f"/projects/{project_id}/users/{admin}/roles/{roles['admin']}")
    for kind, name in dict(compute="nova", placement="placement", image="glance", network="neutron",
                           volumev3="cinder").items():
        service = create("identity", "/services", "service", type=kind, name=name)
        for interface in ("public", "internal"):
            create("identity", "/endpoints", "endpoint",
                   service_id=service, interface=interface, region_id="RegionOne", url=urls[kind])


def resources():
    # No host has room for lab.oversize.
    flavors = {
        name: create("compute", "/flavors", "flavor", name=name, vcpus=vcpus, ram=1024 * vcpus, disk=10)
        for name, vcpus in {"lab.small": 1, "lab.large": 2, "lab.oversize": 48}.items()
    }
    flavors["lab.deep"] = create("compute", "/flavors", "flavor", name="lab.deep", vcpus=4, ram=8192, disk=40)
    for name, disks in {"lab.scratch": {"disk": 10, "OS-FLV-EXT-DATA:ephemeral": 5}, "lab.diskless": {"disk": 0},
                        "lab.tpm": {"disk": 10}}.items():
        flavors[name] = create("compute", "/flavors", "flavor", name=name, vcpus=3, ram=3072, **disks)
    call("POST", "compute", f"/flavors/{flavors['lab.tpm']}/os-extra_specs", {"extra_specs": {"hw:tpm_version": "2.0"}})
    images = {}
    for name in ("lab-image", "lab-image-2"):
        image = dict(name=name, disk_format="raw", container_format="bare", visibility="public")
        images[name] = call("POST", "image", "/v2/images", image).json()["id"]
        call("PUT", "image", f"/v2/images/{images[name]}/file",
             data=bytes(1 << 20), headers={"Content-Type": "application/octet-stream"})
    public = create("network", "/v2.0/networks", "network", name="lab-public", **{"router:external": True})
    create("network", "/v2.0/subnets", "subnet", network_id=public, ip_version=4, cidr="203.0.113.0/24")
    # Another project's, which an administrator sees beside the member's own.
    create("network", "/v2.0/networks", "network", name="lab-net")

    def registered():
        found = call("GET", "placement", "/resource_providers").json()["resource_providers"]
        return sum(provider["generation"] > 0 for provider in found) == len(hosts)

    wait_for("the compute hosts", registered)
    wait_for("the compute services", lambda: len(
        call("GET", "compute", "/os-services?binary=nova-compute").json()["services"]) == len(hosts))

    # The member owns the network: on a shared one it could not choose fixed IPs.
    project_id, cidr = log_in("member"), "192.0.2.0/24"
    network = create("network", "/v2.0/networks", "network", name="lab-net")
    subnet = create("network", "/v2.0/subnets", "subnet", name="lab-subnet", network_id=network,
                    ip_version=4, cidr=cidr, allocation_pools=[{"start": "192.0.2.100", "end": "192.0.2.250"}])
    router = create("network", "/v2.0/routers", "router", name="lab", external_gateway_info={"network_id": public})
    call("PUT", "network", f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": subnet})
    back = create("network", "/v2.0/networks", "network", name="lab-back")
    create("network", "/v2.0/subnets", "subnet", network_id=back, ip_version=4, cidr="198.51.100.0/24")
    dual = create("network", "/v2.0/networks", "network", name="lab-dual")
    create("network", "/v2.0/subnets", "subnet", network_id=dual, ip_version=4, cidr="10.66.0.0/24")
    create("network", "/v2.0/subnets", "subnet", network_id=dual, ip_version=6, cidr="2001:db8::/64",
           gateway_ip="2001:db8::1", ipv6_address_mode="dhcpv6-stateful", ipv6_ra_mode="dhcpv6-stateful",
           allocation_pools=[{"start": "2001:db8::1000", "end": "2001:db8::2000"}])
    clouds = {
        cloud: {"region_name": "RegionOne", "identity_api_version": 3, "auth": {
            "auth_url": urls["identity"], "username": user, "password": password, "project_name": "lab",
            "user_domain_name": "Default", "project_domain_name": "Default"}}
        for cloud, user in {"lab": "member", "lab-admin": "admin"}.items()
    }
    with open(f"{root}/clouds.yaml", "w") as file:
        yaml.safe_dump({"clouds": clouds}, file)
    with open(f"{root}/lab.json", "w") as file:
        json.dump({"endpoints": urls, "hosts": hosts, "password": password, "projectId": project_id,
                   "flavors": flavors, "images": images, "networkId": network, "publicNetworkId": public}, file)


def verify():
    """Ready means that a server can be built and deleted."""
    wait_for("the volume back end", lambda: call("GET", "volumev3", "/scheduler-stats/get_pools").json()["pools"])
    log_in("member")
    with open(f"{root}/lab.json") as file:
        lab = json.load(file)
    server = create("compute", "/servers", "server", name="lab-check", imageRef=lab["images"]["lab-image"],
                    flavorRef=lab["flavors"]["lab.small"], networks=[{"uuid": lab["networkId"]}])
    read = lambda: call("GET", "compute", f"/servers/{server}").json()["server"]
    wait_for("the first server", lambda: read()["status"] != "BUILD")
    if read()["status"] != "ACTIVE":
        sys.exit(f"the first server failed: {read().get('fault')}")
    call("DELETE", "compute", f"/servers/{server}")
    wait_for("its deletion", lambda: not call("GET", "compute", "/servers").json()["servers"])


log_in("admin")
{"identity": identity, "resources": resources, "verify": verify}[stage]()

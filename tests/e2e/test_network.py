"""What a guest can and cannot reach, through the stock SDK. The hosts are those of outside.py."""

import contextlib
import json
import shutil
import socket
import subprocess

import pytest
from e2b import BuildException, SandboxException, Template

import envd
from governed import Tenant
from harness import AWAKE, Server, wait_until
from keys import Key
from outside import (
    BULK_SIZE,
    CDN,
    ECHO,
    HOST,
    METADATA,
    OTHER,
    PRIVATE,
    PRIVATE_LISTED,
    PRIVATE_RANGE,
    ROUTER,
    Outside,
)
from workloads import fork, run

ALL = "0.0.0.0/0"
HUB = "169.254.0.53"
REFUSED = "refused"

# Runs in the guest and evaluates what it is sent, since each new process is slow under emulation.
PROBE = r"""
import json, socket, struct, subprocess
kept = {}

def dial(host, port, kind=socket.SOCK_STREAM):
    sock = socket.socket(type=kind)
    sock.settimeout(60)
    sock.connect((host, port))
    return sock

def ping(sock):
    sock.send(b"ping")
    return sock.recv(4) == b"ping" and "reached"

def tcp(host, port=7000):
    return ping(dial(host, port))

def udp(host):
    return ping(dial(host, 7000, kind=socket.SOCK_DGRAM))

def resolve(name):
    return socket.gethostbyname(name)

def resolve_by_tcp(name):
    query = struct.pack("!6H", 7, 256, 1, 0, 0, 0)
    query += b"".join(bytes([len(p)]) + p.encode() for p in name.split(".")) + b"\0\0\1\0\1"
    sock = dial("169.254.0.53", 53)
    sock.send(len(query).to_bytes(2) + query)
    reply = sock.recv(999)[2:]
    assert reply[:2] == query[:2] and reply[12:].startswith(query[12:])
    return "refused" if reply[3] & 15 else socket.inet_ntoa(reply[-4:])

def get(sock, host, target="/"):
    sock.send(f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    reply = sock.makefile("rb")
    length = 0
    while (line := reply.readline()).strip():
        if line.startswith(b"Content-Length"):
            length = int(line.split()[1])
    return reply.read(length).decode() or "refused"

def http(address, host, target="/"):
    return get(dial(address, 80), host, target)

def keep(name, host, port):
    kept[name] = dial(host, port)

def run(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return "refused" if done.returncode else done.stdout

listener = socket.create_server(("", 9000))
print("ready", flush=True)
while True:
    client = listener.accept()[0]
    request = client.makefile("rb")
    while (line := request.readline()).strip():
        if line.lower().startswith(b"probe:"):
            expression = line[6:].strip()
    try:
        result = eval(expression)
    except TimeoutError:
        result = "timed out"
    except OSError:
        result = "refused"
    body = json.dumps(result).encode()
    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    request.close()
    client.close()
"""


def ask(server, sandbox, expression):
    headers = {"E2b-Sandbox-Port": "9000", "Probe": expression}
    response = server.envd(sandbox, "GET", "/", headers=headers)
    assert response.status == 200, response.body
    return response.json()


def host_state():
    """The links, and the nftables tables, of the namespace that plays the host."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link"]))
    tables = subprocess.check_output(["nft", "list", "tables"], text=True).splitlines()
    return {link["ifname"] for link in links}, set(tables)


def in_hub(server, *command):
    return subprocess.check_output(["nsenter", f"--net={server.data}/run/net", *command], text=True)


def hub_is_empty(server):
    devices, rules = in_hub(server, "ip", "-brief", "link"), in_hub(server, "nft", "list ruleset")
    return "\nlink" not in devices and "169.254.64." not in rules


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    if not shutil.which("nft") or not shutil.which("openssl"):
        pytest.skip("needs nft and openssl: run `scripts/setup python`")
    with Outside(tmp_path_factory.mktemp("outside")) as hosts:
        yield hosts


@pytest.fixture(scope="module")
def net(outside, runtime):
    """A server with a template, `probe`, in which the probe is running."""
    settings = {
        "net.dns": ROUTER,
        "net.mtu": 1400,
        "net.allow_private": f"172.20.0.0/16, {PRIVATE_LISTED}:{ECHO}, {HOST}:{ECHO + 1}",
        "guest.env": "no_proxy=a.test,b.test MIRROR=https://mirror.test/?a=b",
        "guest.ca_bundle": outside.certificate,
        "pool.size": 0,
        "pool.spares": 0,
        "idle.store_after": "0s",
    }
    with contextlib.closing(Server(settings)) as server:
        with server.start().create() as first:
            first.files.write("/tmp/probe.py", PROBE)
            command = first.commands.run(
                "python3 /tmp/probe.py", background=True, user="root", timeout=0
            )
            assert next(iter(command))[0].startswith("ready")
            command.disconnect()
            first.create_snapshot("probe")
        yield server


@pytest.fixture
def start(net):
    """Makes sandboxes, each with a method `ask`."""
    with contextlib.ExitStack() as sandboxes:

        def adopt(sandbox):
            sandbox.ask = lambda expression: ask(net, sandbox, expression)
            return sandboxes.enter_context(sandbox)

        yield lambda forked=None, **options: adopt(forked or net.create("probe", **options))
    net.check_sanitizers()


@pytest.fixture(scope="module")
def paused(net):
    with net.create("probe", network={"deny_out": [OTHER]}) as sandbox:
        sandbox.pause()
        yield sandbox


def test_a_sandbox_reaches_the_internet_from_the_hosts_address(start):
    box = start()
    assert box.ask("resolve('other.test')") == OTHER
    assert box.ask("resolve_by_tcp('AllowEd.test')") == CDN
    assert box.ask("resolve('missing.test')") == REFUSED
    assert box.ask("http('other.test', 'other.test')") == f"{OTHER} other.test {HOST}"
    assert box.ask(f"len(http('{CDN}', 'any.test', '/bulk'))") == BULK_SIZE
    assert box.ask(f"udp('{CDN}')") == "reached"


def test_company_settings_reach_the_guest(start):
    box = start(envs={"MIRROR": "own"})
    script = "echo $no_proxy $MIRROR $SSL_CERT_FILE $(</sys/class/net/eth0/mtu)"
    expected = "a.test,b.test own /etc/ssl/certs/ca-certificates.crt 1400\n"
    assert box.commands.run(script).stdout == expected


@pytest.mark.parametrize("network", [{}, {"allow_out": [ALL, PRIVATE, HOST, METADATA]}])
def test_no_rule_opens_the_host_or_private_ranges(start, network):
    box = start(network=network)
    for address in (HOST, PRIVATE, METADATA, HUB, "169.254.63.0", "169.254.63.1"):
        assert box.ask(f"tcp('{address}')") == REFUSED, address
    assert box.ask(f"udp('{PRIVATE}')") == REFUSED
    assert box.ask(f"http('{PRIVATE_LISTED}', 'any.test')") == REFUSED
    assert box.ask(f"http('{HUB}', 'other.test')") == REFUSED
    # What the operator has listed.
    assert box.ask(f"tcp('{PRIVATE_RANGE}')") == "reached"
    assert box.ask(f"tcp('{PRIVATE_LISTED}')") == "reached"
    assert box.ask(f"tcp('{HOST}', {ECHO + 1})") == "reached"


def test_an_address_that_the_host_gains_later_is_barred_too(start):
    box = start()
    assert box.ask(f"tcp('{OTHER}')") == "reached"
    subprocess.run(["ip", "address", "add", OTHER, "dev", "outside"], check=True)
    try:
        with socket.create_server((OTHER, ECHO)):
            assert box.ask(f"bool(dial('{OTHER}', {ECHO}))") == REFUSED
    finally:
        subprocess.run(["ip", "address", "delete", f"{OTHER}/32", "dev", "outside"], check=True)


def test_a_sandbox_neither_reaches_another_nor_shares_its_rules(net, start):
    free, closed = start(), start(allow_internet_access=False)
    routes = in_hub(net, "ip", "route").splitlines()
    links = [route.split()[0] for route in routes if " dev link" in route]
    assert len(links) >= 2
    for address in links:
        assert free.ask(f"bool(dial('{address}', 9000))") == REFUSED
    assert closed.ask(f"tcp('{CDN}')") == REFUSED
    assert closed.ask("resolve('other.test')") == REFUSED
    assert closed.ask(f"tcp('{PRIVATE_RANGE}')") == REFUSED
    assert free.ask(f"tcp('{CDN}')") == "reached"


def test_allow_beats_deny_and_changes_cut_what_they_forbid(start):
    box = start(network={"deny_out": ["198.51.100.0/24"], "allow_out": [CDN]})
    assert [box.ask(f"tcp('{a}')") for a in (CDN, OTHER, ROUTER)] == ["reached", REFUSED, "reached"]

    box.update_network({})
    box.ask(f"keep('cdn', '{CDN}', {ECHO}), keep('other', '{OTHER}', {ECHO})")
    box.ask(f"keep('web', '{CDN}', 80)")
    box.update_network({"deny_out": [OTHER]})
    assert box.ask("ping(kept['other'])") == REFUSED
    assert box.ask("ping(kept['cdn'])") == "reached"
    assert box.get_info().network["deny_out"] == [OTHER]

    box.update_network({"deny_out": ["neighbour.test"]})
    assert box.ask("get(kept['web'], 'neighbour.test')") == REFUSED
    box.update_network({"allow_internet_access": False})
    assert box.ask("ping(kept['cdn'])") == REFUSED


def test_under_an_allow_list_other_names_never_leave_the_host(start, outside):
    box = start(network={"allow_out": ["Allowed.test", "*.wild.test"], "deny_out": [ALL]})
    outside.questions.clear()
    assert box.ask("resolve('allowed.test'), resolve('a.b.wild.test')") == [CDN, CDN]
    for name in ("other.test", "wild.test", "secret.allowed.test", "notwild.test"):
        assert box.ask(f"resolve('{name}')") == REFUSED
        assert box.ask(f"resolve_by_tcp('{name}')") == REFUSED
        assert box.ask(f"http('{CDN}', '{name}')") == REFUSED
    assert box.ask(f"tcp('{ROUTER}', 53)") == REFUSED
    assert set(outside.questions) == {"allowed.test", "a.b.wild.test"}


def test_a_forged_name_does_not_pass_a_domain_rule(start, outside):
    box = start(network={"allow_out": ["allowed.test", "*.wild.test"], "deny_out": [ALL]})
    outside.requests.clear()
    genuine = f"{CDN} allowed.test {HOST}"
    assert box.ask("http('allowed.test', 'allowed.test')") == genuine
    # An allowed name at a forbidden address leads to the name's own host.
    assert box.ask(f"http('{OTHER}', 'allowed.test')") == genuine
    curl = "curl -sS --resolve {0}:443:{1} https://{0}/"
    assert box.ask(f"run('{curl.format('allowed.test', OTHER)}')") == genuine
    # Another site at the allowed address stays out of reach, also by a second request.
    assert box.ask(f"run('{curl.format('neighbour.test', CDN)}')") == REFUSED
    assert box.ask(f"http('{CDN}', 'allowed.test', 'http://neighbour.test/')") == REFUSED
    box.ask(f"keep('web', '{CDN}', 80)")
    assert box.ask("get(kept['web'], 'allowed.test')") == genuine
    assert box.ask("get(kept['web'], 'neighbour.test')") == REFUSED
    assert box.ask(f"tcp('{CDN}')") == box.ask(f"udp('{CDN}')") == REFUSED
    for name in ("private", "metadata", "host"):
        assert box.ask(f"http('{CDN}', '{name}.wild.test')") == REFUSED
    assert set(outside.requests) == {"allowed.test"}


def test_the_relay_carries_bulk_and_is_cut_by_a_change(start):
    box = start(network={"allow_out": ["allowed.test", "other.test"], "deny_out": [ALL]})
    assert box.ask(f"len(http('{CDN}', 'allowed.test', '/bulk'))") == BULK_SIZE
    upload = f"head -c {BULK_SIZE} /dev/zero | curl -sS --data-binary @- http://allowed.test/"
    assert box.ask(f"run('{upload}')") == str(BULK_SIZE)

    for name in ("allowed.test", "other.test"):
        box.ask(f"keep('{name}', '{name}', 80), get(kept['{name}'], '{name}')")
    box.update_network({"allow_out": ["other.test"], "deny_out": [ALL]})
    assert box.ask("get(kept['allowed.test'], 'allowed.test')") == REFUSED
    assert box.ask("get(kept['other.test'], 'other.test')") == f"{OTHER} other.test {HOST}"


def test_a_denied_domain_is_refused_and_the_rest_stays_open(start):
    box = start(network={"deny_out": ["other.test", "*.wild.test"]})
    assert box.ask("resolve('other.test')") == box.ask("resolve('a.b.wild.test')") == REFUSED
    assert box.ask(f"http('{OTHER}', 'other.test')") == REFUSED
    assert box.ask(f"http('{OTHER}', '{OTHER}')") == REFUSED
    assert box.ask(f"http('{OTHER}', 'allowed.test')") == f"{CDN} allowed.test {HOST}"
    assert box.ask(f"tcp('{CDN}')") == "reached"


def test_rules_follow_a_sandbox_through_fork_pause_and_reboot(net, start):
    box = start(network={"allow_out": [CDN], "deny_out": [ALL]})
    both = f"tcp('{CDN}')", f"tcp('{OTHER}')"
    box.ask(f"keep('cdn', '{CDN}', {ECHO})")
    child = start(forked=box.fork()[0])
    assert [each.ask("ping(kept['cdn'])") for each in (child, box)] == [REFUSED, "reached"]
    assert [child.ask(probe) for probe in both] == ["reached", REFUSED]

    box.pause()
    box.update_network({"deny_out": [CDN]})
    box.connect()
    assert [box.ask(probe) for probe in both] == [REFUSED, "reached"]
    assert [child.ask(probe) for probe in both] == ["reached", REFUSED]

    path = f"/sandboxes/{box.sandbox_id}"
    assert net.request("POST", f"{path}/pause", json={"memory": False}).status == 204
    box.connect()
    script = "for host in other.test allowed.test; do (: <>/dev/tcp/$host/80); echo $?; done"
    assert box.commands.run(script).stdout == "0\n1\n"


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"allow_out": ["example.test"]}, "ALL_TRAFFIC"),
        ({"deny_out": ["10.0.0.0/33"]}, "10.0.0.0/33"),
        ({"allow_out": ["*"], "deny_out": [ALL]}, "allowOut"),
        ({"dns_servers": [ROUTER]}, "dnsServers"),
        ({"egress_proxy": {"address": "proxy.test:1"}}, "egressProxy"),
        ({"rules": {"a.test": [{"transform": {"headers": {"A": "b"}}}]}}, "rules"),
    ],
)
def test_bad_rules_are_refused_by_name_and_change_nothing(net, paused, network, cause):
    with pytest.raises(SandboxException, match=f"400.*{cause}"):
        net.create("probe", network=network)
    with pytest.raises(SandboxException, match=f"400.*{cause}"):
        paused.update_network(network)
    assert paused.get_info().network["deny_out"] == [OTHER]


def test_rules_hold_while_no_server_runs_and_the_next_takes_them_over(net, start, outside):
    box = start(network={"allow_out": [CDN, "other.test"], "deny_out": [ALL]})
    box.ask(f"keep('cdn', '{CDN}', {ECHO})")
    requests = f"http://{OTHER}/ -H Host:other.test", f"http://{CDN}/ -H Host:alive"
    loop = "; ".join(f"curl -s {request}" for request in (f"http://{ROUTER}/", *requests))
    box.commands.run(f"while :; do {loop}; done", background=True, timeout=0).disconnect()
    wait_until(lambda: "other.test" in outside.requests, "the relay to be used")

    net.kill()
    wait_until(lambda: outside.requests[-2:] == ["alive"] * 2, "only the allowed address to answer")
    net.start()
    assert box.ask("ping(kept['cdn'])") == "reached"
    assert box.ask("http('other.test', 'other.test')") == f"{OTHER} other.test {HOST}"
    assert ROUTER not in outside.requests
    box.update_network({"deny_out": [CDN]})
    assert [box.ask(f"tcp('{a}')") for a in (CDN, OTHER)] == [REFUSED, "reached"]


def test_a_connection_keeps_a_guest_awake_or_its_packet_wakes_it(outside, fresh_server):
    server = fresh_server(idle_park_after="0s", idle_store_after="0s", pool_size=0, pool_spares=0)
    auto, always = (server.create(metadata={"ramet.idle": rule}) for rule in ("auto", "always"))
    script = f"exec 3<>/dev/tcp/{CDN}/{ECHO}; echo later >&3; echo sent; head -n 1 <&3"
    commands = [box.commands.run(script, background=True, timeout=0) for box in (auto, always)]
    assert [next(iter(command))[0] for command in commands] == ["sent\n"] * 2
    wait_until(lambda: server.describe(auto)["keptAwakeBy"]["reason"] == "connection", "a look")
    server.wait_for_residency(always, "parked")
    server.restart()
    commands = [
        box.commands.connect(c.pid, timeout=0)
        for box, c in zip((auto, always), commands, strict=True)
    ]
    server.wait_for_residency(always, "parked")

    outside.later.set()
    assert [command.wait().stdout for command in commands] == ["later\n"] * 2
    for box in (auto, always):
        server.wait_for_residency(box, "stored")


def test_an_egress_rule_holds_in_a_fork_and_can_be_changed(outside, fresh_server):
    server = fresh_server(pool_size=0, pool_spares=0)
    echo = f"exec 3<>/dev/tcp/$host/{ECHO} && echo $host >&3 && head -n 1 <&3"
    script = f"for host in {CDN} {OTHER}; do ({echo}); done; true"
    source = server.create(network={"deny_out": [OTHER]})
    assert run(source, script) == f"{CDN}\n"
    (child,) = fork(source)
    assert run(child, script) == f"{CDN}\n"
    child.update_network({"deny_out": [CDN]})
    assert run(child, script) == f"{OTHER}\n"


def test_killed_and_stored_sandboxes_leave_no_link_or_rule(net, start):
    rules = {"allow_out": ["allowed.test", CDN], "deny_out": [ALL]}
    killed, stored = (start(network=rules, metadata=AWAKE) for _ in range(2))
    assert not hub_is_empty(net)
    killed.kill()
    stored.pause()
    wait_until(lambda: hub_is_empty(net), "the links to go")


def test_a_second_server_denies_by_default_and_goes_down_without_a_trace(start, fresh_server):
    before = host_state()
    second = fresh_server(net_default="deny", net_dns=ROUTER, pool_size=1, pool_spares=0)
    assert host_state() != before
    script = f"for host in {CDN} other.test; do (: <>/dev/tcp/$host/{ECHO}); echo $?; done"
    from_the_pool = second.create(network={"allow_out": [CDN]})
    assert from_the_pool.commands.run(script).stdout == "0\n1\n"
    from_the_pool.update_network({})
    assert from_the_pool.commands.run(script).stdout == "1\n1\n"
    second.down()
    assert host_state() == before
    assert start().ask(f"tcp('{CDN}')") == "reached"


@pytest.fixture(scope="module")
def default_tenant(net):
    return Tenant(net, "default")


@pytest.fixture
def tenant(default_tenant):
    yield default_tenant
    default_tenant.set_policy()


def refusals(tenant, box, count):
    def recorded():
        records = [record for record in tenant.audit(box) if record["action"] == "egress"]
        return len(records) >= count and records

    records = wait_until(recorded, "the refusals to be recorded")
    return {
        (record["input"]["text"], record["refusedBy"], record.get("rule")) for record in records
    }


def test_a_tenants_addresses_hold_at_once_beneath_the_sandboxes_own(start, tenant):
    box = start(network={"allow_out": [ALL, OTHER]}, metadata=AWAKE)
    box.ask(f"keep('open', '{OTHER}', {ECHO})")
    tenant.set_policy(f"allow egress {CDN}", "deny egress 198.51.100.*")
    assert box.ask("ping(kept['open'])") == REFUSED
    box.update_network({"allow_out": [OTHER]})
    for each in (box, start(*fork(box)), start()):
        assert [each.ask(f"tcp('{host}')") for host in (CDN, OTHER)] == ["reached", REFUSED]
    box.update_network({"deny_out": [CDN]})
    assert box.ask(f"udp('{CDN}')") == box.ask(f"tcp('{PRIVATE}')") == REFUSED
    assert refusals(tenant, box, 3) >= {(f"tcp {OTHER}:{ECHO}", "policy", 2)}
    expected = {(f"udp {CDN}:{ECHO}", "sandbox", None), (f"tcp {PRIVATE}:{ECHO}", "private", None)}
    wait_until(lambda: refusals(tenant, box, 3) >= expected, "the other two")
    tenant.set_policy()
    assert box.ask(f"tcp('{OTHER}')") == "reached"


def test_a_tenants_names_hold_whatever_the_sandbox_allows(net, start, tenant, outside):
    tenant.set_policy("deny egress neighbour.*")
    box = start(network={"allow_out": [ALL]})
    outside.questions.clear()
    assert box.ask("resolve('neighbour.test')") == REFUSED
    assert box.ask(f"http('{CDN}', 'neighbour.test')") == REFUSED
    assert box.ask(f"http('{CDN}', '{CDN}')") == REFUSED
    assert box.ask(f"http('{CDN}', 'private.wild.test')") == REFUSED
    assert box.ask("http('allowed.test', 'allowed.test')") == f"{CDN} allowed.test {HOST}"
    assert box.ask(f"tcp('{CDN}')") == "reached"
    assert "neighbour.test" not in outside.questions
    expected = {
        ("dns neighbour.test", "policy", 1),
        ("tcp neighbour.test:80", "policy", 1),
        (f"tcp {CDN}:80", "nameless", None),
        (f"tcp {PRIVATE}:80", "private", None),
    }
    wait_until(lambda: refusals(tenant, box, 1) >= expected, "each refusal")

    tenant.set_policy("allow egress *.wild.test", "deny egress *")
    net.restart()
    assert box.ask("http('a.b.wild.test', 'a.b.wild.test')") == f"{CDN} a.b.wild.test {HOST}"
    assert box.ask("resolve('allowed.test')") == box.ask(f"tcp('{CDN}')") == REFUSED


def test_an_approval_opens_one_host_to_one_sandbox(start, tenant):
    tenant.set_policy("ask egress allowed.test", f"ask egress {OTHER}")
    box = start()
    attempts = {"allowed.test": "http('allowed.test', 'allowed.test')", OTHER: f"tcp('{OTHER}')"}
    for host, attempt in attempts.items():
        assert box.ask(attempt) == box.ask(attempt) == REFUSED
        approval = tenant.await_approval()
        assert (approval["action"], approval["detail"]) == ("egress", host)
        assert tenant.decide(approval, True)["snapshotID"]
        assert REFUSED not in (box.ask(attempt), box.ask(attempt))

    other = start()
    assert other.ask(attempts[OTHER]) == REFUSED
    tenant.decide(tenant.await_approval(), False)
    assert other.ask(attempts[OTHER]) == REFUSED
    tenant.set_policy(f"deny egress {OTHER}")
    assert box.ask(attempts[OTHER]) == REFUSED
    assert tenant.approvals() == []


def test_a_flood_of_refusals_makes_few_records(start, tenant):
    box = start(network={"deny_out": [CDN]})
    ports = "range(2000, 2400)"
    box.ask(f"[s.sendto(b'x', ('{CDN}', p)) for s in [socket.socket(type=2)] for p in {ports}]")
    assert len(refusals(tenant, box, 100)) < 200


@pytest.mark.slow
def test_a_build_is_behind_its_tenants_wall(net, tenant):
    tenant.set_policy(f"allow egress {CDN}", "ask egress *")
    script = (
        f"for host in {CDN} {OTHER}; do (: <>/dev/tcp/$host/{ECHO}); echo $host=$?; done; false"
    )
    log = []
    with pytest.raises(BuildException):
        Template.build(
            Template().from_template("base").run_cmd(script),
            "walled",
            on_build_logs=lambda entry: log.append(entry.message),
            **net.sdk,
        )
    assert f"{CDN}=0" in "\n".join(log)
    assert f"{OTHER}=1" in "\n".join(log)
    assert tenant.approvals() == []


def test_private_exceptions_are_each_tenants_own_and_change_under_its_sandboxes(net, start):
    key = Key(net, "guests")
    with key.create() as first:
        first.files.write("/tmp/probe.py", PROBE)
        with envd.Command(net, first, envd.shell("exec python3 /tmp/probe.py")) as command:
            command.read(until=b"ready\n")
        theirs, ours = start(fork(first)[0]), start()
    assert ours.ask(f"tcp('{PRIVATE_RANGE}')") == "reached"
    assert theirs.ask(f"tcp('{PRIVATE_RANGE}')") == REFUSED

    key.limit(allowPrivate=["10.9.0.0/30", f"{PRIVATE}:{ECHO}", f"{PRIVATE}:80"])
    assert theirs.ask(f"udp('{PRIVATE}')") == "reached"
    assert ours.ask(f"tcp('{PRIVATE}')") == REFUSED
    theirs.update_network({"deny_out": ["other.test"]})  # Its web traffic is relayed from now on.
    theirs.ask(f"keep('direct', '{PRIVATE}', {ECHO}), keep('relayed', '{PRIVATE}', 80)")
    relayed = "get(kept['relayed'], 'private.wild.test')"
    assert theirs.ask(relayed) == f"{PRIVATE} private.wild.test {HOST}"

    key.limit(allowPrivate=["10.9.0.0/30"])
    assert theirs.ask("ping(kept['direct'])") == REFUSED
    assert theirs.ask(relayed) == REFUSED


@pytest.mark.slow
def test_an_approved_host_stays_open_over_a_restart_and_closes_when_that_expires(
    net, start, tenant, monkeypatch
):
    tenant.set_policy("ask egress *")
    box = start()
    assert box.ask(f"tcp('{CDN}')") == REFUSED
    tenant.decide(tenant.await_approval(), True)
    assert box.ask(f"tcp('{OTHER}')") == REFUSED
    brief = tenant.await_approval()
    with monkeypatch.context() as settings:
        settings.setitem(net.settings, "approvals.expire_after", "1s")
        net.restart()
    try:
        tenant.decide(brief, True)
        wait_until(lambda: box.ask(f"tcp('{OTHER}')") == REFUSED, "the host to close")
        assert box.ask(f"tcp('{CDN}')") == "reached"
    finally:
        net.restart()

"""Who may ask what, and how often. Each server decides that for itself."""

import re
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from support import PATIENCE, SERVERS, enroll, found, sample
from support.deployment import Deployment, eventually
from support.serving import (
    PEOPLE,
    assert_serves,
    deploy,
    post_to_both,
    problem,
    request_id,
    sealed,
    used,
    variant,
)
from veilmatch import (
    Error,
    ForbiddenError,
    LockedError,
    OverBudgetError,
    Sealer,
    UnauthenticatedError,
    admin,
)
from veilmatch._bench.trial import PARTIES, free_addresses

SMALL_ENROLMENT = 3


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A running deployment that tests share. Each leaves PEOPLE as they were."""
    with deploy(tmp_path_factory.mktemp("service"), max_enrol_templates=SMALL_ENROLMENT) as running:
        yield running


def verify_sealed(deployment, gallery, id, name):
    envelope = Sealer(deployment.public).seal(gallery.challenge(id), sample(name), id=id)
    return gallery.verify_sealed(id, envelope).match


@pytest.mark.parametrize("server", SERVERS)
def test_a_missing_or_unknown_credential_is_refused(service, server):
    stranger = service.add_client(f"stranger-{server}", ["query"], servers=[])
    for client in (None, stranger):
        for route in ("challenges", "unlock", f"sealed/{request_id()}", f"requests/{request_id()}"):
            response = service.request(server, "POST", f"/v1/{route}", {"id": "alice"}, client)
            assert problem(response) == (401, "unauthenticated"), route


@pytest.mark.parametrize("server", SERVERS)
def test_a_credential_must_be_known_to_both_servers(service, server):
    client = service.add_client(f"half-{server}", ["query"], servers=[server])
    with pytest.raises(UnauthenticatedError):
        service.open(client)


@pytest.mark.parametrize("server", SERVERS)
def test_one_server_revokes_a_client_that_is_connected(service, server):
    name = f"revoked-{server}"
    client = service.add_client(name, ["query", "enrol"])

    def challenge():
        connection.request("POST", "/v1/challenges", b'{"id": "alice"}', headers)
        with connection.getresponse() as response:
            response.read()
            return response.status

    headers = {"Content-Type": "application/json"}
    connection = service.connect(server, service.identity(client))
    with closing(connection), service.open(client) as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        assert challenge() == 200
        admin.client_revoke(service.config(server), name)
        assert challenge() == 401
        for call in [
            gallery.ids,
            lambda: gallery.identify(sample("alice")),
            lambda: gallery.verify("alice", sample("alice")),
            lambda: gallery.remove("alice"),
        ]:
            with pytest.raises(UnauthenticatedError):
                call()
    assert_serves(service)


def test_a_revocation_outlives_a_crash(tmp_path):
    with deploy(tmp_path) as deployment:
        client = deployment.add_client("former", ["query"])
        admin.client_revoke(deployment.config("server-b"), "former")
        deployment.revive(*SERVERS)
        with pytest.raises(UnauthenticatedError):
            deployment.open(client)
        assert_serves(deployment)


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        ("query", {"identify", "verify", "sealed", "prepare"}),
        ("verify", {"verify", "sealed"}),
        ("enrol", {"enrol", "remove"}),
        ("import", {"enrol", "import", "unchecked", "remove"}),
        ("admin", {"check", "refresh", "unlock"}),
    ],
)
def test_each_role_may_do_its_own_work_and_no_other(service, role, allowed):
    few = [f"few-{role}/{number}" for number in range(SMALL_ENROLMENT)]
    many = [f"many-{role}/{number}" for number in range(SMALL_ENROLMENT + 1)]
    leaver, unchecked, done = f"leaver-{role}", f"unchecked-{role}", set()
    with service.open() as owner, service.open(service.add_client(role, [role])) as gallery:
        enroll(owner, [leaver])
        for name, call in {
            "identify": lambda: gallery.identify(sample("alice")),
            "verify": lambda: gallery.verify("alice", sample("alice")),
            "sealed": lambda: verify_sealed(service, gallery, "alice", "alice"),
            "prepare": gallery.prepare,
            "enrol": lambda: enroll(gallery, few),
            "import": lambda: enroll(gallery, many),
            "unchecked": lambda: gallery.enroll(unchecked, sample(unchecked), trusted=True),
            "remove": lambda: gallery.remove(leaver),
            "check": gallery.check,
            "refresh": gallery.refresh,
            "unlock": lambda: gallery.unlock("alice"),
        }.items():
            with suppress(ForbiddenError):
                call()
                done.add(name)
        assert done == allowed
        assert role == "verify" or gallery.ids() == owner.ids()
        assert gallery.info()["templates"] == owner.info()["templates"]
        expected = few * ("enrol" in done) + many * ("import" in done)
        expected += [unchecked] * ("unchecked" in done) + [leaver] * ("remove" not in done)
        assert found(owner, [*few, *many, unchecked, leaver]) == expected


@pytest.mark.parametrize("strict", SERVERS)
def test_a_role_must_be_granted_by_both_servers(service, strict):
    name = f"disputed-{strict}"
    client = service.add_client(name, [], servers=[])
    for server in SERVERS:
        roles = ["query"] if server == strict else ["query", "enrol"]
        admin.client_add(service.config(server), client.with_name("client.crt"), name, roles)
    with service.open(client) as gallery:
        with pytest.raises(ForbiddenError):
            gallery.remove("alice")
        assert found(gallery, PEOPLE) == PEOPLE


@pytest.mark.parametrize("party", ["server-b", "dealer"])
def test_a_client_cannot_open_a_link_between_parties(service, party):
    paths = service.request(party, "GET", "/openapi.json").json()["paths"]
    links = [re.sub(r"\{\w+\}", request_id(), path) for path in paths if "/links/" in path]
    assert links
    for client in (None, service.client):
        outcomes = {service.request(party, "POST", link, b"", client).status for link in links}
        assert outcomes <= {401, 403}


def test_a_party_is_not_a_client(service):
    connection = service.connect("server-b", service.folder / "server-a" / "identity.pem")
    with closing(connection):
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/unlock", b'{"id": "alice"}', headers)
        with connection.getresponse() as response:
            assert response.status in (401, 403)


@pytest.mark.parametrize("identity", ["server-b", "dealer"])
def test_a_client_sends_nothing_to_a_server_with_the_wrong_certificate(service, identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(service.folder / identity / "identity.pem")

    def stand_in():
        with listener, listener.accept()[0] as plain, pytest.raises(ssl.SSLError, match="ALERT"):
            context.wrap_socket(plain, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(PATIENCE)
        refused = pool.submit(stand_in)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(Error, match="certificate"):
            service.open(variant(service.client, server_a_address=address, retry_seconds=0))
        refused.result()


def test_a_server_refuses_the_dealer_of_another_deployment(service, tmp_path):
    deployment = deploy(tmp_path)
    deployment.configure(*SERVERS, dealer_address=service.address("dealer"))
    try:
        deployment.start(*SERVERS)
        client = variant(deployment.client, retry_seconds=0)
        with pytest.raises(Error, match="dealer"), deployment.open(client) as gallery:
            gallery.identify(sample("alice"))
        assert "does not have the certificate" in deployment.log("server-a").read_text()
        assert deployment.request("server-a", "GET", "/readyz").status == 503
    finally:
        deployment.kill()


@pytest.mark.parametrize("server", SERVERS)
def test_one_server_alone_enforces_the_budget_across_crashes(tmp_path, server):
    deployment = deploy(tmp_path)
    deployment.configure(server, budget=5)
    with deployment, deployment.open() as gallery:
        assert found(gallery, PEOPLE) == PEOPLE
        with pytest.raises(OverBudgetError):
            found(gallery, PEOPLE)
        deployment.revive(*SERVERS)
        assert gallery.verify("alice", sample("alice"))
        assert verify_sealed(deployment, gallery, "alice", "alice")
        deployment.revive(*SERVERS)
        for query in [
            lambda: gallery.identify(sample("alice")),
            lambda: gallery.verify("alice", sample("alice")),
            lambda: verify_sealed(deployment, gallery, "alice", "alice"),
        ]:
            with pytest.raises(OverBudgetError):
                query()
        assert used(deployment)[SERVERS.index(server)] == 5

        enroll(gallery, ["dave"])
        with deployment.open(deployment.add_client("other", ["query"])) as other:
            assert found(other, ["dave"]) == ["dave"]


def answered(query, refusal):
    with suppress(refusal):
        query()
        return True
    return False


def test_queries_made_at_once_cannot_overdraw_a_budget(service):
    def ask(_):
        return answered(lambda: gallery.identify(sample("alice")), OverBudgetError)

    client = service.add_client("thrifty", ["query"], budget=7)
    with service.open(client) as gallery, ThreadPoolExecutor(8) as pool:
        assert 0 < sum(pool.map(ask, range(24))) <= 7
    assert max(used(service, "thrifty")) == 7


@pytest.mark.parametrize("server", SERVERS)
def test_one_server_alone_locks_an_id_across_crashes(tmp_path, server):
    deployment = deploy(tmp_path)
    deployment.configure(server, max_failures=3)
    with deployment, deployment.open() as gallery:
        assert not gallery.verify("alice", sample("stranger"))
        assert not verify_sealed(deployment, gallery, "alice", "stranger")
        assert gallery.verify("alice", sample("alice"))
        deployment.revive(*SERVERS)
        with deployment.open(deployment.add_client("other", ["query"])) as other:
            assert not other.verify("alice", sample("stranger"))
        deployment.revive(*SERVERS)
        for name in ("alice", "stranger"):
            with pytest.raises(LockedError):
                gallery.verify("alice", sample(name))
            with pytest.raises(LockedError):
                verify_sealed(deployment, gallery, "alice", name)
        assert gallery.verify("bob", sample("bob"))

        gallery.unlock("alice")
        assert not gallery.verify("alice", sample("stranger"))
        assert gallery.verify("alice", sample("alice"))


def test_failures_made_at_once_cannot_pass_the_limit(tmp_path):
    def fail(_):
        return answered(lambda: gallery.verify("alice", sample("stranger")), LockedError)

    with (
        deploy(tmp_path, max_failures=4) as deployment,
        deployment.open() as gallery,
        ThreadPoolExecutor(12) as pool,
    ):
        assert 0 < sum(pool.map(fail, range(24))) <= 4


def test_budgets_and_locks_end_with_their_windows(tmp_path):
    deployment = deploy(tmp_path, budget_seconds=2, max_failures=1, failure_seconds=2)
    with deployment, deployment.open() as owner:
        client = deployment.add_client("thrifty", ["query"], budget=1)
        with deployment.open(client) as thrifty:
            queries = [
                (lambda: thrifty.identify(sample("alice")), OverBudgetError),
                (lambda: owner.verify("alice", sample("stranger")), LockedError),
            ]
            for query in queries:
                assert eventually(lambda query=query: not answered(*query))
            for query in queries:
                assert eventually(lambda query=query: answered(*query))


def test_a_retry_gets_the_same_answer_and_is_charged_once(tmp_path):
    def answers():
        replies = [post_to_both(deployment, *request) for request in requests]
        return [[response.json() for response in both] for both in replies]

    with deploy(tmp_path, max_failures=2) as deployment, deployment.open() as gallery:
        requests = [
            (f"/v1/sealed/{request_id()}", sealed(deployment, gallery, "alice", name))
            for name in ("alice", "alice/2")
        ]
        first = answers()
        assert first == [[{"match": True}] * 2, [{"match": False}] * 2]
        assert answers() == first
        # The network sees a reply's length.
        assert (
            len({len(it.body) for each in requests for it in post_to_both(deployment, *each)}) == 1
        )
        deployment.revive(*SERVERS)
        assert answers() == first
        enroll(gallery, ["alice/2"], replace=True)
        assert answers() == first
        # With the replies forgotten and the gallery changed, the same answer cannot be given.
        deployment.revive(*SERVERS)
        for request in requests:
            assert list(map(problem, post_to_both(deployment, *request))) == [(409, "conflict")] * 2
        assert used(deployment) == [2, 2]
        # One failure was counted, and not four.
        assert gallery.verify("alice", sample("alice/2"))


def test_a_request_id_with_another_body_is_a_conflict(service):
    route = f"/v1/sealed/{request_id()}"
    with service.open() as gallery:
        first, second = (sealed(service, gallery, "carol", name) for name in ("bob", "carol"))
    assert [each.json() for each in post_to_both(service, route, first)] == [{"match": False}] * 2
    charged = used(service)
    assert list(map(problem, post_to_both(service, route, second))) == [(409, "conflict")] * 2
    assert used(service) == charged


def test_another_client_is_not_given_the_answer_to_a_retry(service):
    route = f"/v1/sealed/{request_id()}"
    with service.open() as gallery:
        body = sealed(service, gallery, "carol", "carol")
    assert [each.json() for each in post_to_both(service, route, body)] == [{"match": True}] * 2
    for response in post_to_both(service, route, body, service.add_client("second", ["query"])):
        assert problem(response) in [(409, "conflict"), (400, "invalid-envelope")]


class Nearby(Deployment):
    """Reaches the parties on this machine, whatever host their cards name."""

    def address(self, party):
        return f"localhost:{super().address(party).rpartition(':')[2]}"


def listening(process):
    """The hosts on which a process listens, as /proc spells them."""
    sockets = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            sockets.add(str(descriptor.readlink()))
    tables = Path(f"/proc/{process.pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    ours = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return [row[1].partition(":")[0] for row in ours]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_parties_listen_on_loopback_even_with_a_public_name(service, tmp_path):
    a, b, dealer = free_addresses()
    public = a.replace("127.0.0.1", "server-a.invalid")
    embedded = service.folder.with_name("embedded")
    admin.deploy(embedded, tmp_path / "out", server_a=public, server_b=b, dealer=dealer)
    deployment = Nearby(tmp_path / "out")
    # So that the name is never looked up.
    deployment.configure(server_a_address=a)
    with deployment:
        for party in PARTIES:
            assert listening(deployment.processes[party]) == ["0100007F"], party

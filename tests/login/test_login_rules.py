"""The login server's rules, against a device that drops, repeats and alters its messages."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import veilmatch
from support import holders, in_children
from support.deployment import eventually
from support.logins import (
    ALICE,
    ANSWER,
    BOB,
    DIM,
    ENROLL,
    HELLO,
    LOGIN,
    create,
    failures,
    reopen,
    through,
    unanswered,
    withheld,
)
from veilmatch import login

NO_MATCH = b"\x01"


@pytest.fixture
def server(tmp_path):
    return create(tmp_path, max_failures=3)


@pytest.fixture
def key(server):
    return login.Key.enroll(server, "alice", ALICE)


@pytest.fixture
def remote(tmp_path, server):
    return through(tmp_path, server.handle)


def outcome(act):
    try:
        return act()
    except veilmatch.Error as error:
        return error.code


def test_failed_and_abandoned_logins_lock_one_id_until_it_is_unlocked(tmp_path, server, key):
    bob = login.Key.enroll(server, "bob", BOB)
    assert not key.login(server, BOB)
    for face in (ALICE, BOB):
        unanswered(tmp_path, server.handle, key, face)
    with pytest.raises(veilmatch.LockedError, match="3 failed or abandoned"):
        key.login(reopen(tmp_path), ALICE)
    assert bob.login(server, BOB)
    assert [(one.failures, one.locked) for one in server.people()] == [(3, True), (0, False)]
    server.unlock("alice")
    assert key.login(server, ALICE)


def test_a_match_takes_back_its_own_failure_alone(server, key):
    for count in (1, 2):
        assert not key.login(server, BOB)
        assert key.login(server, ALICE)
        assert failures(server) == {"alice": count}


def test_a_match_from_an_earlier_window_takes_back_nothing(tmp_path):
    server = create(tmp_path, max_failures=1, failure_seconds=1)
    key = login.Key.enroll(server, "alice", ALICE)
    late = unanswered(tmp_path, server.handle, key, ALICE)
    assert eventually(lambda: failures(server) == {"alice": 0})
    assert not key.login(server, BOB)
    assert server.handle(late) != NO_MATCH
    assert failures(reopen(tmp_path, failure_seconds=3600)) == {"alice": 1}


def test_simultaneous_guesses_get_no_more_than_the_limit(server, key):
    def guesses():
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(outcome, [lambda: key.login(server, BOB).match] * 3))

    outcomes = [each for child in in_children(guesses, guesses, guesses) for each in child]
    assert (outcomes.count(False), outcomes.count("locked")) == (3, 6)


def test_a_challenge_takes_one_answer(tmp_path, server, key):
    right, other = (unanswered(tmp_path, server.handle, key, ALICE) for _ in range(2))
    assert server.handle(right[:42] + other[42:]) == NO_MATCH
    with pytest.raises(veilmatch.ProtocolError):
        server.handle(other[:42] + bytes(576))
    for answer in (right, other):
        with pytest.raises(veilmatch.EnvelopeError, match="spent"):
            server.handle(answer)
    assert failures(server) == {"alice": 2}


def test_a_recorded_login_replays_neither_now_nor_after_a_restart(tmp_path, server, key):
    _, probe, answer = withheld(ANSWER, tmp_path, server.handle, lambda at: key.login(at, ALICE))
    assert server.handle(answer) != NO_MATCH
    for each in (server, reopen(tmp_path)):
        nonce = each.handle(bytes([1, HELLO]))[1:]
        renewed = [message[:2] + nonce + message[42:] for message in (probe, answer)]
        codes = [outcome(lambda m=m, s=each: s.handle(m)) for m in (probe, answer, *renewed)]
        assert codes == [*["invalid-envelope"] * 2, "unauthenticated", "invalid-envelope"]
    assert failures(server) == {"alice": 0}


def test_a_forked_copy_of_the_server_takes_no_answer_to_its_parent(tmp_path, server, key):
    answer = unanswered(tmp_path, server.handle, key, ALICE)
    assert in_children(lambda: outcome(lambda: server.handle(answer))) == ["invalid-envelope"]
    assert server.handle(answer) != NO_MATCH


def test_nonces_and_invitations_expire(tmp_path):
    server = create(tmp_path)
    key, code = login.Key.enroll(server, "alice", ALICE), server.invite("bob", seconds=1)
    hasty = reopen(tmp_path, challenge_seconds=1)
    probe = withheld(LOGIN, tmp_path, hasty.handle, lambda at: key.login(at, ALICE))[-1]
    time.sleep(1.1)
    with pytest.raises(veilmatch.EnvelopeError, match="expired"):
        hasty.handle(probe)
    with pytest.raises(veilmatch.ForbiddenError, match="expired"):
        login.Key.enroll(server, "bob", BOB, invitation=code)


@pytest.mark.parametrize("face", [ALICE, BOB], ids=["match", "no-match"])
@pytest.mark.parametrize("replaced", [False, True], ids=["revoked", "replaced"])
def test_a_key_that_goes_during_its_login_gets_no_verdict(tmp_path, server, key, face, replaced):
    answer = unanswered(tmp_path, server.handle, key, face)
    if replaced:
        login.Key.enroll(server, "alice", ALICE, replace=True)
    else:
        server.revoke("alice")
    assert outcome(lambda: server.handle(answer)) == "unauthenticated"
    assert outcome(lambda: key.login(server, ALICE)) == "unauthenticated"


def test_revoking_erases_the_record_and_the_invitation(tmp_path, server, remote):
    code = server.invite("alice")
    enrolment = withheld(
        ENROLL,
        tmp_path,
        server.handle,
        lambda at: login.Key.enroll(at, "alice", ALICE, invitation=code),
    )[-1]
    server.handle(enrolment)
    pieces = [enrolment[at : at + 32] for at in range(200, 1000, 100)]
    assert holders(tmp_path / "login", pieces) == ["login.db"]
    code = server.invite("alice", replace=True)
    server.revoke("alice")
    assert (holders(tmp_path / "login", pieces), server.ids()) == ([], [])
    assert outcome(lambda: login.Key.enroll(remote, "alice", BOB, invitation=code)) == "forbidden"
    for act in (server.revoke, server.unlock):
        with pytest.raises(veilmatch.UnknownIdError):
            act("alice")


def test_enrolling_again_needs_leave_to_replace(server, key, remote):
    for act in (lambda: server.invite("alice"), lambda: login.Key.enroll(server, "alice", BOB)):
        with pytest.raises(veilmatch.DuplicateIdError, match="replace"):
            act()
    with pytest.raises(veilmatch.UsageError, match="invitation"):
        login.Key.enroll(remote, "alice", BOB, replace=True)
    code = server.invite("alice", replace=True)
    assert key.login(server, ALICE)
    new = login.Key.enroll(remote, "alice", BOB, invitation=code)
    assert [new.login(server, face).match for face in (BOB, ALICE)] == [True, False]
    assert outcome(lambda: key.login(server, ALICE)) == "unauthenticated"


def test_an_invitation_is_for_one_id_and_one_use(tmp_path, server, remote):
    def enrol(id, code):
        path = tmp_path / "new.key"
        result = outcome(lambda: login.Key.enroll(remote, id, ALICE, invitation=code, path=path).id)
        assert path.exists() == (result == id)
        path.unlink(missing_ok=True)
        return result

    voided, code, _ = map(server.invite, ["alice", "alice", "bob"])
    assert holders(tmp_path, [code.encode(), bytes.fromhex(code)]) == []
    tries = [("alice", ""), ("alice", voided), ("bob", code), ("alice", code), ("alice", code)]
    assert [enrol(*each) for each in tries] == [*["forbidden"] * 3, "alice", "forbidden"]


def test_a_refused_enrolment_at_the_server_leaves_an_invitation_good(tmp_path):
    server = login.Server.create(tmp_path / "login", dim=DIM, max_distance=1)
    code, face = server.invite("alice"), 2 * np.eye(DIM)[0]
    with pytest.raises(veilmatch.ConfigError, match="exists"):
        login.Key.enroll(server, "alice", face, path=tmp_path / "login" / "token.pub")
    with pytest.raises(veilmatch.TemplateError, match="so short"):
        login.Key.enroll(server, "alice", face / 2)
    assert login.Key.enroll(server, "alice", face, invitation=code).login(server, face)


def test_a_replayed_enrolment_uses_up_no_attempt(tmp_path, server, remote):
    code = server.invite("alice")
    enrolment = withheld(
        ENROLL,
        tmp_path,
        server.handle,
        lambda at: login.Key.enroll(at, "alice", ALICE, invitation=code),
    )[-1]
    codes = [outcome(lambda: server.handle(enrolment[:-64] + bytes(64))) for _ in range(6)]
    assert codes == ["unauthenticated", *["invalid-envelope"] * 5]
    assert login.Key.enroll(remote, "alice", ALICE, invitation=code).login(server, ALICE)


def test_an_invitation_pays_for_five_attempts_each_under_a_new_key(tmp_path, server):
    code, codes, keys = server.invite("alice"), [], set()
    for _ in range(6):
        enrolment = withheld(
            ENROLL,
            tmp_path,
            server.handle,
            lambda at: login.Key.enroll(at, "alice", ALICE, invitation=code),
        )[-1]
        # The signing key, the commitment to the mask and the template's public key.
        body = enrolment.partition(code.encode())[2]
        keys |= {body[:32], body[32:80], body[80:176]}
        codes.append(outcome(lambda m=enrolment: server.handle(m[:-64] + bytes(64))))
    assert (codes, len(keys), server.ids()) == ([*["unauthenticated"] * 5, "forbidden"], 18, [])


def test_a_key_is_kept_when_the_reply_to_its_enrolment_is_lost(tmp_path, server):
    def lossy(message):
        reply = server.handle(message)
        if message[1] == ENROLL:
            raise ConnectionError
        return reply

    path, code = tmp_path / "alice.key", server.invite("alice")
    with pytest.raises(ConnectionError):
        login.Key.enroll(through(tmp_path, lossy), "alice", ALICE, invitation=code, path=path)
    assert login.Key.open(path).login(server, ALICE)


def test_a_malformed_message_is_refused_before_it_counts_or_spends_its_nonce(tmp_path, server, key):
    probe = withheld(LOGIN, tmp_path, server.handle, lambda at: key.login(at, ALICE))[-1]
    malformed = [b"", b"\x01", b"\x02\x01", b"\x01\x09", b"\x01\x01\x00", probe[:-1], probe + b"\0"]
    malformed += [probe[:42] + b"\xff\xff" + probe[44:], probe[:44] + b"\xff" + probe[45:]]
    assert {outcome(lambda m=m: server.handle(m)) for m in malformed} == {"protocol"}
    assert outcome(lambda: server.handle(probe + bytes(1 << 20))) == "limit"
    for at in [*range(60), *np.random.default_rng(0).integers(60, len(probe), 200)]:
        changed = probe[:at] + bytes([probe[at] ^ 1]) + probe[at + 1 :]
        code = outcome(lambda m=changed: server.handle(m))
        assert code in ("protocol", "invalid-envelope", "unauthenticated"), at
    assert failures(server) == {"alice": 0}
    assert len(server.handle(probe)) == 1 + 3 * 576


def test_a_damaged_or_swapped_record_is_an_error(tmp_path, server, key):
    login.Key.enroll(server, "bob", BOB)
    with closing(sqlite3.connect(tmp_path / "login" / "login.db", isolation_level=None)) as db:
        records = dict(db.execute("SELECT id, record FROM people JOIN records USING (number)"))
        own = records["alice"]
        for record in (records["bob"], own[:500] + bytes([own[500] ^ 1]) + own[501:]):
            db.execute("UPDATE records SET record = ? WHERE number = 1", [record])
            with pytest.raises(veilmatch.CorruptionError, match="enrol them again"):
                key.login(server, ALICE)


P = int(
    "1a0111ea397fe69a4b1ba7b6434bacd764774b84f38512bf6730d2a0f6b0f624"
    "1eabfffeb153ffffb9feffffffffaaab",
    16,
)
ONE = [1] + [0] * 11


def times(left, right):
    """The product in the pairing's field: six coefficients a + bi of w, where w^6 = 1 + i."""
    product = [0] * 12
    for j in range(6):
        for k in range(6):
            (a, b), (c, d) = left[2 * j : 2 * j + 2], right[2 * k : 2 * k + 2]
            real, imaginary = a * c - b * d, a * d + b * c
            if j + k >= 6:
                real, imaginary = real - imaginary, real + imaginary
            product[(j + k) % 6 * 2] += real
            product[(j + k) % 6 * 2 + 1] += imaginary
    return [number % P for number in product]


def power(base, exponent):
    result = ONE
    for bit in f"{exponent:b}":
        result = times(result, result)
        result = times(result, base) if bit == "1" else result
    return result


def test_an_element_outside_the_pairing_s_group_is_refused_by_both_parties(tmp_path):
    server = create(tmp_path, max_failures=100)
    key = login.Key.enroll(server, "alice", ALICE)
    answer = unanswered(tmp_path, server.handle, key, ALICE)
    member = [int.from_bytes(answer[at : at + 48]) for at in range(42, len(answer), 48)]
    # Of this order, an element even lies in the cyclotomic subgroup.
    small = power(list(range(1, 13)), (P**12 - 1) // 4513)
    assert (small != ONE, power(small, 4513), (P**4 - P**2 + 1) % 4513) == (True, ONE, 0)

    def answers(element, place):
        """Whether the device answers a challenge with `element`; and the server's verdict on it."""
        encoded, sent = b"".join(number.to_bytes(48) for number in element), []

        def transport(message):
            sent.append(message[1])
            reply = server.handle(message)
            start = 1 + 576 * place
            return reply[:start] + encoded + reply[start + 576 :] if sent[-1] == LOGIN else reply

        device = outcome(lambda: key.login(through(tmp_path, transport), ALICE).match)
        head = unanswered(tmp_path, server.handle, key, ALICE)[:42]
        return device, ANSWER in sent, outcome(lambda: server.handle(head + encoded))

    assert answers(times(member, member), 0) == (False, True, NO_MATCH)
    unreduced = [member[0] + P, *member[1:]]
    outsiders = [small, times(small, member), [P - 1, *ONE[1:]], [0] * 12, ONE, unreduced]
    for place, outsider in enumerate(outsiders):
        assert answers(outsider, place % 3) == ("protocol", False, "protocol")

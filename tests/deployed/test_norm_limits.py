"""A deployment answers only under norm limits that keep a made-up probe from matching anyone."""

import json
import re
import shutil

import numpy as np
import pytest

import veilmatch
from support import samples
from support.deployment import Deployment
from veilmatch import Gallery, Spec, admin
from veilmatch._bench.trial import PARTIES, free_addresses

UNIT = samples(["a", "b", "c"], 128)
UNIT /= np.linalg.norm(UNIT, axis=1, keepdims=True)
PRODUCT = {"dim": 128, "metric": "inner-product", "min_similarity": 0.6}
DISTANCE = {"dim": 128, "metric": "euclidean", "max_distance": 1.1}


@pytest.mark.parametrize(
    ("spec", "flag"),
    [
        (PRODUCT, "--max-norm"),
        (PRODUCT | {"max_norm": 4000}, "--max-norm"),
        (PRODUCT | {"max_norm": 1, "verify_min_similarity": 0}, "--max-norm"),
        (DISTANCE, "--min-norm"),
        (DISTANCE | {"min_norm": 0.1}, "--min-norm"),
        (DISTANCE | {"metric": "mahalanobis", "covariance": np.eye(128)}, "--min-norm"),
    ],
)
def test_no_deployment_is_made_without_safe_limits(spec, flag, tmp_path):
    Gallery.create(tmp_path / "g", **spec).close()
    with pytest.raises(veilmatch.SpecError, match=f"{flag}.*veilmatch norms"):
        veilmatch.deploy(tmp_path / "g", tmp_path / "out")
    assert not (tmp_path / "out").exists()

    for party, address in zip(PARTIES, free_addresses(), strict=True):
        admin.party_init(tmp_path / party, party, address)
    cards = [tmp_path / party / f"{party}.card" for party in ("server-a", "server-b")]
    with pytest.raises(veilmatch.SpecError, match=flag):
        admin.party_found(tmp_path / "dealer" / "config.toml", cards, Spec(**spec))


@pytest.mark.parametrize("model", ["dlib", "fingercode"])
def test_built_in_models_bring_their_limits(model, tmp_path):
    Gallery.create(tmp_path / "g", model=model, metric="euclidean").close()
    veilmatch.deploy(tmp_path / "g", tmp_path / "out")
    with pytest.raises(veilmatch.TemplateError, match="min_norm"):
        Gallery.open(tmp_path / "g").identify(np.zeros(Spec(model=model).dim))


@pytest.mark.parametrize("mode", [{}, {"security": "malicious"}, {"dealer": False}], ids=str)
def test_tightening_names_the_templates_outside_and_changes_nothing(mode, tmp_path):
    gallery = Gallery.create(tmp_path, **DISTANCE, max_norm=3, **mode)
    other = Gallery.open(tmp_path)
    gallery.enroll(["short", "fine", "long", "long"], [UNIT[0] / 2, UNIT[1], UNIT[2], 2 * UNIT[2]])
    with pytest.raises(veilmatch.TemplateError, match=r'\["short", "long"\]'):
        gallery.set_bound(min_norm=1, max_norm=1)
    with pytest.raises(veilmatch.SpecError, match="room for 3"):
        gallery.set_bound(max_norm=4)
    assert gallery.identify(np.zeros(128)).ids == ["short", "fine", "long"]

    gallery.remove(["short", "long"])
    gallery.set_bound(min_norm=1, max_norm=1)
    assert (gallery.spec.min_norm, gallery.spec.max_norm, gallery.spec.max_distance) == (1, 1, 1.1)
    assert other.identify(UNIT[1]).ids == ["fine"]
    gallery.set_bound(max_distance=1)
    for probe in (np.zeros(128), 2 * UNIT[1]):
        with pytest.raises(veilmatch.TemplateError, match="norm"):
            Gallery.open(tmp_path).verify("fine", probe)


@pytest.mark.parametrize(
    ("spec", "made_up"), [(PRODUCT, 4000 * (UNIT[0] + UNIT[1])), (DISTANCE, np.zeros(128))]
)
def test_a_deployment_without_limits_asks_for_one_command(spec, made_up, cli, tmp_path):
    gallery = Gallery.create(tmp_path / "g", **spec)
    gallery.enroll(list("abc"), UNIT)
    assert gallery.verify("a", made_up)
    # An older release deployed such a gallery, which is what its stores are put back to here.
    shutil.copytree(tmp_path / "g", tmp_path / "unlimited")
    limits = {"max_norm": 1} if spec is PRODUCT else {"min_norm": 1}
    gallery.set_bound(**limits)
    deployment = Deployment.of(tmp_path / "g", tmp_path / "out")
    assert limits.items() <= veilmatch.Sealer(deployment.public).spec.as_dict().items()
    for server in ("server-a", "server-b"):
        for name in ("catalogue.db", "catalogue.db-journal"):
            shutil.copy(tmp_path / "unlimited" / server / name, deployment.data(server))
    lines = deployment.public.read_text().splitlines(keepends=True)
    deployment.public.write_text("".join(line for line in lines if "_norm = " not in line))
    old_device = veilmatch.Sealer(deployment.public)

    with deployment, deployment.open() as deployed:
        assert deployed.ids() == list("abc")
        for ask in (lambda: deployed.verify("a", UNIT[0]), lambda: deployed.identify(UNIT[0])):
            with pytest.raises(veilmatch.SpecError, match="veilmatch bound GALLERY --m"):
                ask()
        with pytest.raises(veilmatch.SpecError, match="could match anyone"):
            deployed.set_bound(min_norm=0.1) if spec is DISTANCE else deployed.set_bound(max_norm=9)

        flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
        done = cli("bound", deployment.client, *flags)
        assert (done.returncode, str(deployment.public) in done.stdout) == (0, True)
        assert deployed.identify(UNIT[0]).ids == ["a"]
        device = veilmatch.Sealer(deployment.public)
        assert deployed.verify_sealed("a", device.seal(deployed.challenge("a"), UNIT[0], id="a"))
        # Its own checks pass the made-up probe, so the servers' must refuse it.
        envelope = old_device.seal(deployed.challenge("a"), made_up, id="a")
        with pytest.raises(veilmatch.Error, match=r"deployment\.toml"):
            deployed.verify_sealed("a", envelope)


def test_limits_can_be_tightened_under_a_secret_bound(tmp_path):
    gallery = Gallery.create(tmp_path / "g", **DISTANCE, min_norm=0.9, max_norm=3)
    gallery.enroll(["a", "long"], [UNIT[0], 2 * UNIT[1]])
    secret = Deployment.of(tmp_path / "g", tmp_path / "out", "--secret-bound")
    with secret, secret.open() as deployed:
        with pytest.raises(veilmatch.TemplateError, match=r'\["long"\]'):
            deployed.set_bound(max_norm=1.5)
        deployed.set_bound(max_norm=2)
        assert deployed.identify(UNIT[0]).ids == ["a"]


def test_the_limits_that_samples_give_admit_them_and_are_safe(cli, tmp_path):
    rows = UNIT * [[1.2], [1.4], [1.6]]
    np.save(tmp_path / "rows.npy", rows)
    found = json.loads(cli("norms", tmp_path / "rows.npy", "--json").stdout)
    assert found == {"templates": 3, "min_norm": 1.1, "max_norm": 1.7}
    del found["templates"]
    Gallery.create(tmp_path / "g", **DISTANCE, **found).enroll(None, rows)
    veilmatch.deploy(tmp_path / "g", tmp_path / "out")


def test_rounding_counts_against_a_limit(tmp_path):
    """Under compact precision a probe may be an eighth shorter than `min_norm` says."""
    spec = {**DISTANCE, "dim": 512, "max_distance": 1.2, "min_norm": 1, "max_norm": 3}
    Gallery.create(tmp_path / "standard", **spec).close()
    veilmatch.deploy(tmp_path / "standard", tmp_path / "fine")
    gallery = Gallery.create(tmp_path / "g", **spec, precision="compact")
    with pytest.raises(veilmatch.SpecError, match="at least") as refusal:
        veilmatch.deploy(tmp_path / "g", tmp_path / "out")
    gallery.set_bound(min_norm=float(re.search(r"at least (\d+\.\d+)", str(refusal.value))[1]))
    veilmatch.deploy(tmp_path / "g", tmp_path / "out")


@pytest.mark.parametrize("mode", [{}, {"security": "malicious"}], ids=str)
def test_full_requests_still_fit_after_the_limits_are_widened(mode):
    rows = np.random.default_rng(0).normal(size=(2000, 512))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    gallery = Gallery.create(None, **DISTANCE | {"dim": 512}, min_norm=0.99, max_norm=1, **mode)
    gallery.set_bound(min_norm=0.9)
    assert gallery.enroll(None, rows).enrolled == 2000
    gallery.refresh()


def test_the_dealer_holds_limits_to_its_secret_bound(tmp_path):
    gallery = Gallery.create(tmp_path / "g", **DISTANCE, min_norm=1, max_norm=1)
    gallery.enroll(list("abc"), UNIT)
    secret = Deployment.of(tmp_path / "g", tmp_path / "out", "--secret-bound")
    with secret, secret.open() as deployed:
        deployed.set_bound(min_norm=0.1)
        for ask in (deployed.identify, lambda probe: deployed.verify("a", probe)):
            with pytest.raises(veilmatch.SpecError, match="suits the secret bound"):
                ask(UNIT[0] / 9)
        deployed.set_bound(min_norm=1)
        assert deployed.identify(UNIT[0]).ids == ["a"]


def test_those_who_have_the_old_limits_catch_up_or_are_refused(tmp_path):
    gallery = Gallery.create(tmp_path / "g", **DISTANCE, min_norm=0.95, max_norm=3)
    gallery.enroll(list("abc"), UNIT)
    with (
        Deployment.of(tmp_path / "g", tmp_path / "out") as it,
        it.open() as one,
        it.open() as other,
    ):
        device = veilmatch.Sealer(it.public)
        one.set_bound(min_norm=0.99)
        enrollment = one._live.begin("refuse", False)
        assert other.identify(UNIT[0]).ids == ["a"]
        enrollment.abort()
        # Its envelope is as long as a new one, and this probe would pass the proof.
        envelope = device.seal(one.challenge("a"), 2.9 * UNIT[0], id="a")
        with pytest.raises(veilmatch.EnvelopeError, match="out of date"):
            one.verify_sealed("a", envelope)

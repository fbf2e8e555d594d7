import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from random_cores import noise, random_core, random_points
from worldmodel import GRU, InputError, Router, Simplex
from worldmodel.analysis import companion
from worldmodel.analysis.certificate import Certificate, certifies, certify, exact
from worldmodel.cores import GRUCore

ON_SIMPLEX = {"on_simplex", "power_norm_bound"}
CONTRACTION = {"branches", "envelope", "jacobian_bound"}


def certified(settings, scale=1.0):
    core = random_core(settings, scale=scale)
    return certify(core, random_points(core, count=32))


@pytest.mark.parametrize(
    ("settings", "guaranteed", "proved"),
    [
        (Simplex(4), True, ON_SIMPLEX | {"state_bound"}),
        (Simplex(4, adaptive=True), True, ON_SIMPLEX | {"state_bound"}),
        (Simplex(4, memory=1, input="autonomous"), True, ON_SIMPLEX | {"state_bound"}),
        (Simplex(4, input="linear"), True, ON_SIMPLEX | {"state_growth"}),
        (Simplex(4, input="clipped"), True, ON_SIMPLEX | {"state_growth"}),
        (Simplex(4, input="normalised"), True, ON_SIMPLEX | {"state_growth"}),
        (Simplex(4, constrained=False), False, set()),
        (Router(4), True, CONTRACTION | {"state_bound"}),
        (Router(4, s=1.0), False, CONTRACTION),
        (Router(4, constraint="penalty"), False, {"branches"}),
        (Router(4, constraint="none"), False, {"branches"}),
        (GRU(4), True, {"state_bound"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_each_core_gets_only_the_guarantees_that_it_has(settings, guaranteed, proved):
    certificate = certified(settings)
    written = json.loads(certificate.to_json(), parse_constant=pytest.fail)
    assert {key for key, x in written["figures"].items() if x["status"] == "exact"} == proved
    assert certificate.guaranteed == written["guaranteed"] == guaranteed
    assert ("No guarantee" in certificate.to_html()) != guaranteed


def test_an_exploding_companion_reports_infinity():
    certificate = certified(Simplex(4, constrained=False))
    assert certificate["spectral_radius"] > 1
    assert certificate["transient_amplification"] == np.inf
    assert json.loads(certificate.to_json())["figures"]["power_norm"]["value"] == "Infinity"


def test_two_equal_lags_have_the_known_figures():
    """`α = (½, ½)` has the eigenvalues 1 and −½, and `C^k` tends to rows of (⅔, ⅓)."""
    certificate = certified(Simplex(1, memory=2), scale=0.0)
    np.testing.assert_allclose(certificate.arrays["eigenvalues"][0], [1, -0.5])
    assert certificate["slowest_half_life"] == pytest.approx(1)
    assert certificate["transient_amplification"] == pytest.approx((3 + 5**0.5) ** 0.5 / 2)
    assert certificate.arrays["euclidean_norms"][-1] == pytest.approx(10**0.5 / 3)


def test_power_norms_match_plain_matrix_powers():
    alpha = noise(0, 3, 5, scale=0.4).numpy()
    powers = np.stack([np.linalg.matrix_power(companion.matrices(alpha), k) for k in range(31)])
    for order, ours in (
        (np.inf, companion.power_norms(alpha, 30)),
        (2, companion.amplification(alpha, np.arange(31))),
    ):
        np.testing.assert_allclose(ours, np.linalg.matrix_norm(powers, ord=order).max(1))


def test_a_custom_core_has_no_guarantee_until_it_registers_one():
    class Changed(GRUCore):
        pass

    @dataclass(frozen=True)
    class ChangedSettings(GRU):
        def build(self, *arguments):
            return Changed(self, *arguments)

    assert not certified(ChangedSettings()).guaranteed
    own = Certificate("changed", True, "Bounded.", {"state_bound": exact("Bound", 2.0)})
    certifies(Changed)(lambda core, points: own)
    assert certified(ChangedSettings()) is own


def test_weights_that_are_not_finite_are_not_certified():
    with pytest.raises(InputError, match="not finite"):
        certified(Simplex(), scale=torch.nan)

"""How much noise DP-SGD needs for an ε, by Opacus's accountants."""

import warnings
from contextlib import suppress
from functools import cache, partial

from scipy.optimize import brentq

from vestige.errors import InputError, import_extra

ORDERS = [*(1 + tenths / 10 for tenths in range(1, 100)), *range(12, 64), 80, 96, 128, 160, 192, 256, 384, 512, 1024]
"""The orders of Rényi divergence. Opacus's own stop at 63, which can prove no ε below about 0.1."""
PRV_EPSILONS = 0.05, 50.0
"""Below these, the PRV accountant's error bound costs more than it gains. Above them, its grid grows too large."""
UNSPENT = 0.005
"""The share of ε that a search may leave."""


@cache
def noise_for(epsilon: float, delta: float, sample_rate: float, steps: int) -> tuple[float, float]:
    """Gives the noise multiplier that stays within `epsilon`, and the ε that it really spends.

    Both accountants give upper bounds. PRV's (Gopi et al., 2021) is tighter, and RDP's is used where PRV fails.
    """
    with warnings.catch_warnings(action="ignore"):  # The searches pass through useless amounts of noise.
        noise, spent = _by_rdp(epsilon, delta, sample_rate, steps)
        if PRV_EPSILONS[0] <= epsilon <= PRV_EPSILONS[1]:
            with suppress(ValueError, RuntimeError, IndexError):
                return min((noise, spent), _by_prv(epsilon, delta, sample_rate, steps, noise))
    return noise, spent


def _by_rdp(epsilon: float, delta: float, sample_rate: float, steps: int) -> tuple[float, float]:
    accountants = import_extra("opacus.accountants", "dp")
    try:
        noise = accountants.utils.get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=sample_rate,
            steps=steps,
            accountant="rdp",
            epsilon_tolerance=UNSPENT * epsilon,
            alphas=ORDERS,
        )
    except ValueError:
        raise InputError(f"The accountant cannot prove an epsilon of {epsilon} for {steps:,} steps.") from None
    accountant = accountants.RDPAccountant()
    accountant.history = [(noise, sample_rate, steps)]
    return noise, float(accountant.get_epsilon(delta, ORDERS))


def _by_prv(epsilon: float, delta: float, sample_rate: float, steps: int, most_noise: float) -> tuple[float, float]:
    spent_by = cache(partial(_prv_epsilon, delta, sample_rate, steps, max(epsilon / 200, 0.002)))
    target = epsilon * (1 - UNSPENT / 2)

    def excess(noise: float) -> float:
        # The search stops at a zero, so all that is near enough counts as one.
        return 0.0 if abs(spent_by(noise) - target) <= epsilon - target else 1 - target / spent_by(noise)

    noise = brentq(excess, 0.7 * most_noise, most_noise)
    if not 0 < spent_by(noise) <= epsilon:
        raise ValueError("The PRV accountant did not converge.")
    return noise, spent_by(noise)


def _prv_epsilon(delta: float, sample_rate: float, steps: int, error: float, noise: float) -> float:
    """Gives an upper bound, which includes the `error` of the accountant's grid."""
    accountant = import_extra("opacus.accountants", "dp").PRVAccountant()
    accountant.history = [(noise, sample_rate, steps)]
    return float(accountant.get_epsilon(delta, eps_error=error))

"""Which window over a field would predict best, read off one simulation of the field itself.

A lag, a change, a mean and a distance from the mean are all weighted sums of a field's past values. So the field's
covariance with the labels at each lag, and its own autocorrelation, give the t-statistic of every one of them at once.
"""

import math

import numpy as np
from scipy import fft

from agonalpha.construction.features import rank_expression
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import Sample
from roles.portfolio.admission import Hint
from sim_adapters.market.contents import Panel
from sim_adapters.records import Alpha

_LONGEST = 120
_LEAST_T, _MARGIN, _NEAR = 3.0, 0.3, 0.8
"""The best hint must be this strong, and this much stronger than the plain field. Others may be this much weaker."""


def best_filters(sample: Sample, alpha: Alpha) -> tuple[Hint, ...]:
    """Each operator's best window if it is near the best of all, the best first. Empty if that may be luck."""
    with sample.environment.view.engine.evaluate(rank_expression(alpha)) as ranks:
        values = ranks[: sample.days.stop] - np.float32(0.5)
    values[np.isnan(values)] = 0
    labels = np.zeros_like(values)
    labels[sample.signal_days] = sample.as_panel(sample.labels)
    size, longest = fft.next_fast_len(len(values) + _LONGEST, real=True), min(_LONGEST, len(values) // 4)
    spectrum = fft.rfft(values, size, axis=0)
    spectra = [np.vecdot(spectrum, other) for other in (fft.rfft(labels, size, axis=0), spectrum)]
    covariances, own = fft.irfft(np.array(spectra, np.complex128), size)[:, : longest + 1]
    if own[0] <= 0 or longest < 2:
        return ()
    lags = np.arange(longest + 1)
    at, mean = np.eye(longest + 1), (lags < lags[:, None]) / np.maximum(lags, 1)[:, None]
    noise = sample.overlap * float(np.einsum("ij,ij->", values * values, labels * labels))
    correlations = own[np.abs(lags - lags[:, None])] / own[0]

    def strength(weights: Matrix) -> Matrix:
        variances = ((weights @ correlations) * weights).sum(axis=1)
        found: Matrix = np.abs(weights @ covariances) / np.sqrt(np.maximum(variances, 0.01) * max(noise, 1e-12))
        return found

    filters = {"ts_delta": at[0] - at, "ts_delay": at, "ts_mean": mean, "ts_av_diff": at[0] - mean}
    found = {name: strength(weights) * (lags > 1) for name, weights in filters.items()}
    hints = [Hint(operator=name, days=int(t.argmax()), t=round(float(t.max()), 2)) for name, t in found.items()]
    hints.sort(key=lambda hint: -hint.t)
    least = max(_LEAST_T, float(strength(at[:1])[0]) + _MARGIN)
    return (*(hint for hint in hints if hint.t >= max(least, hints[0].t - _NEAR)), *_extremes(sample, values, labels))


def _extremes(sample: Sample, values: Panel, labels: Panel) -> tuple[Hint, ...]:
    """A hint if both ends of the field earn alike, which no weighted sum of its values would show."""
    products = (np.abs(values) - np.float32(0.25)) * labels * (values != 0)
    t = abs(float(products.sum())) / math.sqrt(max(sample.overlap * float(np.vdot(products, products)), 1e-12))
    return (Hint(operator="abs", days=0, t=round(t, 2)),) if t >= _LEAST_T else ()

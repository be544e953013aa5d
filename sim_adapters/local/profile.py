"""Describes an expression's values on the local market."""

import numpy as np

from sim_adapters.inspection import PERCENTILES, Profile
from sim_adapters.local.backtester import Backtester
from sim_adapters.records import Alpha

_SAMPLE = 500_000
"""About so many stock-days give the percentiles."""


def profile(backtester: Backtester, alpha: Alpha) -> Profile:
    """The profile of the alpha's values after decay, on its days."""
    prepared = backtester.prepare(alpha)
    days = slice(prepared.days.start, prepared.days.stop)
    members = prepared.view.members[days]
    with backtester.signal(prepared) as signal:
        values = signal[days]
        known = members & np.isfinite(values)
        if not known.any():
            return Profile(0.0)
        present = values[known]
        last, changed, compared = np.full(values.shape[1], np.nan, np.float32), 0, 0
        for row, filled in zip(values, known, strict=True):
            both = filled & ~np.isnan(last)
            compared += int(np.count_nonzero(both))
            changed += int(np.count_nonzero(both & (row != last)))
            np.copyto(last, row, where=filled)
    sample = np.random.default_rng(0).choice(present, _SAMPLE) if len(present) > _SAMPLE else present
    return Profile(
        coverage=len(present) / int(np.count_nonzero(members)),
        first_date=prepared.view.market.dates[days][known.any(axis=1).argmax()].item(),
        percentiles=tuple(np.percentile(sample, PERCENTILES).tolist()),
        zeros=float(np.mean(present == 0)),
        changes=changed / max(compared, 1),
    )

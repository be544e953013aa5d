"""A small market with groups that move together, a linear signal in `a`, and any other edge that a test plants."""

import numpy as np

from agonalpha import Alpha, Settings
from agonalpha.construction.basis import SignalBasis
from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature
from agonalpha.construction.sample import Sample
from sim_adapters.local.backtester import Backtester
from tests.support.markets import market_of

DAYS, STOCKS, GROUPS, FIRST = 800, 90, 3, 120


def panels(seed=0, edge=lambda fields: 0.0015 * fields["a"], days=DAYS):
    rng = np.random.default_rng(seed)
    fields = {name: rng.standard_normal((days, STOCKS)) for name in "abcd"}
    for values in fields.values():
        for day in range(1, days):
            values[day] = 0.9 * values[day - 1] + 0.436 * values[day]
    groups = 0.012 * rng.standard_normal((days, GROUPS))[:, np.arange(STOCKS) % GROUPS]
    own = np.linspace(0.01, 0.03, STOCKS) * rng.standard_normal((days, STOCKS))
    returns = own + groups + 0.01 * rng.standard_normal((days, 1))
    returns[2:] += edge(fields)[:-2]
    found = fields | {"close": 50 * (1 + returns).cumprod(axis=0), "volume": rng.uniform(1e5, 2e5, (days, STOCKS))}
    return {name: values.astype(np.float32) for name, values in found.items()}


def environment(source, days=None, **settings):
    market = market_of(source, back_adjusted=False)
    last = market.dates[(days or len(market.dates)) - 1].item()
    chosen = Settings(
        universe="ALL", start_date=market.dates[FIRST].item(), end_date=last, **{"cost_bps": 0} | settings
    )
    return Environment(Backtester(market, None, 256).resolve(chosen)[1], chosen)


def basis(place, known=(), stop=None):
    sample = Sample(place, range(FIRST, stop or len(place.view.members)))
    return SignalBasis(sample, [Feature(name=text, origin="known", alpha=alpha(place, text)) for text in known])


def alpha(place, text):
    return Alpha(expression=text, settings=place.settings)


def blend(made, *texts):
    members = {text: alpha(made.sample.environment, text) for text in texts}
    return made.fit([made.series_of(each) for each in members.values()]).blend(members, 1000)


def sharpe(values):
    return values.mean() / values.std() * 250**0.5

"""A run's portfolio as the subject of a tear sheet."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from agonalpha.analysis.listing import seal_of, shares_of
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.positions import PositionSimulator, periods_of
from agonalpha.analysis.reproduction import run_session
from agonalpha.analysis.trading import model_of
from agonalpha.construction.environment import Environment
from agonalpha.construction.model import trade
from agonalpha.store.reader import Reader
from agonalpha.tear_sheet import panels
from agonalpha.tear_sheet.subject import Subject
from agonalpha.unseen import open_window
from agonalpha.wording import command
from sim_adapters.errors import UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.market.contents import Panel
from sim_adapters.market.periods import Period

_CHANGEABLE = {"start_date", "end_date", "cost_bps", "borrow_bps", "capital"}
_LONG_ONLY = "The book is long only, so its figures include the market's return. The long leg is what it adds to that."


def from_portfolio(reader: Reader, moved: MarketSource, memory_mb: int, **changed: Any) -> Subject:
    """The signal is the model's forecast or, where PnL series were combined, the members' netted weights."""
    if fixed := changed.keys() - _CHANGEABLE:
        raise UsageError(f"The portfolio keeps its own {min(fixed)}. Only its dates, costs and capital can be changed.")
    seal, portfolio = seal_of(reader.meta()), StoredPortfolio.require(reader)
    if str(changed.get("end_date") or "") >= str(seal):
        raise UsageError(f"The hold-out starts on {seal}. `{command(reader.folder, 'holdout')}` opens it.")
    session = run_session(reader, moved, memory_mb, **changed)
    (settings, view, days), market = session.backtester.resolve(session.settings), session.backtester.market
    warnings = tuple(filter(None, open_window(market, settings.start_date, settings.end_date, "simulate")[1:]))
    environment, signal = Environment(view, settings), np.full(view.members.shape, panels.NAN)
    closes = environment.signal_days(days)
    rows, name = slice(closes.start, closes.stop), f"The portfolio of {reader.folder.resolve().name}"
    if not portfolio.blend:
        period = Period(days.start, days.stop, *market.dates[[days[0], days[-1]]].tolist())
        targets = PositionSimulator(market, period, period).netted(shares_of(portfolio.members))
        signal[rows] = np.where(view.members[rows], targets[-len(closes) :], panels.NAN)
        return Subject(name, view, settings, days, signal, warnings, own_targets=targets)

    model = model_of(portfolio, market, periods_of(market, seal, portfolio.alpha))
    signal[rows] = np.where(view.members[rows], model.forecast(environment, closes), panels.NAN)

    warnings += (_LONG_ONLY,) * model.rules.long_only

    def optimize(forecast: Panel) -> Panel:
        with threadpool_limits(1, "blas"):  # More threads would only spin, and could change the last digit.
            return trade(environment, np.nan_to_num(forecast[rows]), model.rules, days).weights

    return Subject(name, view, settings, days, signal, warnings, optimize, long_only=model.rules.long_only)

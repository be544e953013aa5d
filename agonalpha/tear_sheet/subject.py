"""What a tear sheet is about: a signal on a market, with the settings that it is traded under."""

from dataclasses import dataclass

from sim_adapters.local.execution import Exchange
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.contents import Panel
from sim_adapters.records import Settings


@dataclass(frozen=True, eq=False)
class Subject:
    """A signal, ready to be measured."""

    name: str
    view: UniverseView
    settings: Settings
    days: range
    """The days whose returns are scored."""
    signal: Panel
    """After decay, on all of the view's days, and NaN outside the universe."""
    warnings: tuple[str, ...] = ()

    @property
    def exchange(self) -> Exchange:
        """Where the signal is traded."""
        return self.view.exchange(self.settings.price_limit)

    @property
    def signal_days(self) -> range:
        """The closes whose signals earn the returns of `days`."""
        lag = self.settings.delay + 1
        return range(max(self.days.start - lag, 0), max(self.days.stop - lag, 0))

    @property
    def traded_days(self) -> range:
        """`days` and the one before, on which the book is built."""
        return range(max(self.days.start - 1, 0), self.days.stop)

    def targets(self, signal: Panel | None = None) -> Panel:
        """The weights wanted through each of `traded_days`, by this signal or by another in its place."""
        days, lag = self.traded_days, self.settings.delay + 1
        signal = self.signal if signal is None else signal
        return self.view.targets(signal, self.settings, range(days.start - lag, days.stop - lag))

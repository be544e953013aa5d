"""What a tear sheet is about: a signal on a market, with the settings that it is traded under."""

from collections.abc import Callable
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
    optimizer: Callable[[Panel], Panel] | None = None
    """Turns a signal into weights for `days`, in place of the settings."""
    own_targets: Panel | None = None
    """The signal's weights, where they do not follow from it."""
    long_only: bool = False

    @property
    def exchange(self) -> Exchange:
        """Where the signal is traded."""
        return self.view.exchange(self.settings.price_limit)

    @property
    def signal_days(self) -> range:
        """The closes whose signals earn the returns of `days`."""
        lag = self.settings.delay + 1
        return range(max(self.days.start - lag, 0), max(self.days.stop - lag, 0))

    def targets(self, signal: Panel) -> Panel:
        """The weights that a signal wants through each of `days`, after any earlier day on which the book is built."""
        if signal is self.signal and self.own_targets is not None:
            return self.own_targets
        if self.optimizer:
            return self.optimizer(signal)
        lag = self.settings.delay + 1
        return self.view.targets(signal, self.settings, range(max(self.days.start - 1, 0) - lag, self.days.stop - lag))

"""A run's portfolio as it is stored: what is said of it, and the model that is fitted to it when a search ends."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

import numpy as np

from agonalpha.analysis.listing import alpha_of, shares_of
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member
from agonalpha.wording import EMPTY_PORTFOLIO
from sim_adapters.base_model import digest
from sim_adapters.errors import StopError
from sim_adapters.records import Alpha, Pnl
from sim_adapters.scoring import metrics
from sim_adapters.scoring.reflection import reflect_pnl

if TYPE_CHECKING:
    from agonalpha.construction.model import FittedModel


@dataclass
class StoredPortfolio:
    """The members and, if they are combined stock by stock, the linear blend that they are part of."""

    members: Sequence[Member]
    blend: Json | None = None
    long_only: bool = False
    nonlinear: bool = True
    reader: Reader | None = field(default=None, repr=False)
    model: "FittedModel | None" = field(default=None, repr=False)
    """Set once it has been fitted, or read from the run."""

    @classmethod
    def of(cls, reader: Reader) -> "StoredPortfolio | None":
        """A run's portfolio, or None while it is empty."""
        meta = reader.meta()
        rules, blend = meta.get("config", {}).get("portfolio", {}), meta.get("blend")
        long_only, nonlinear = rules.get("long_only", False), rules.get("nonlinear", True)
        found = cls(meta.get("portfolio", []), blend, long_only, nonlinear, reader)
        return None if found.is_empty else found

    @classmethod
    def require(cls, reader: Reader) -> "StoredPortfolio":
        """A run's portfolio. Raises `StopError` if it is empty."""
        if found := cls.of(reader):
            return found
        raise StopError(EMPTY_PORTFOLIO)

    @property
    def is_empty(self) -> bool:
        """Whether it has neither a member nor a classic or known factor with any weight."""
        return not self.members and not (self.blend and any(it["weight"] for it in self.blend["features"]))

    @property
    def key(self) -> str:
        """A hash that is equal for portfolios that trade alike."""
        held = sorted((member["request"], member["sign"], member["weight"]) for member in self.members)
        described = [self.blend, self.long_only, self.nonlinear] if self.blend else held
        return digest(json.dumps(described))

    @property
    def alpha(self) -> Alpha:
        """Any alpha in it, for the run's settings."""
        return alpha_of(self.blend["features"][0]["alpha"] if self.blend else self.members[0])

    def recorded_pnl(self) -> Pnl | None:
        """Its daily PnL in the search period, as far as that is known without the market.

        For a blend that is once its model has been fitted. For PnL series it is the members' own, each times its
        share, with their costs added up and no trade netted.
        """
        assert self.reader
        if self.blend:
            pnl, last = self.reader.model_pnl(self.key), self.alpha.settings.end_date or date.max
            searched = int(pnl.dates.searchsorted(np.datetime64(last), side="right")) if pnl else 0
            return pnl and Pnl.unstack(pnl.dates[:searched], pnl.stack().reshape(-1, len(pnl.dates))[:, :searched])
        series = [self.reader.simulation(member["request"])[1] for member in self.members]
        dates = np.unique(np.concatenate([pnl.dates for pnl in series]))
        gross, net = np.zeros((2, len(dates)), np.float32)
        for member, pnl in zip(self.members, series, strict=True):
            held = reflect_pnl(pnl) if member["sign"] < 0 else pnl
            gross += member["weight"] * held.on(dates)
            net += member["weight"] * held.net.on(dates)
        return Pnl(dates, gross, None if series[0].costs is None else gross - net)

    def describe(self, tested: Json | None) -> Json:
        """The portfolio's keys in `alphas --json`. Those of the search are taken out of the `tested` figures."""
        found: Json = {key: tested and tested.pop(key, None) for key in ("metrics", "formula", "model")}
        if not found["formula"] and not self.blend:
            from agonalpha.analysis.combining import as_one

            alpha, count = as_one(shares_of(self.members))
            found["formula"] = alpha.model_dump(mode="json") | {"members": count, "tracking": None}
        figures, formula = found["metrics"] or {}, found["formula"]
        if not figures and (pnl := self.recorded_pnl()):
            net = None if pnl.costs is None else metrics.net_score(pnl)
            figures = {"sharpe": metrics.sharpe(pnl.values, len(pnl.values)), "net_sharpe": net}
        whole = formula and (self.blend or formula["members"] == len(self.members))
        return {
            "members": self.members,
            "blend": self.blend and _listed(self.blend["features"]),
            "sharpe": figures.get("sharpe"),
            "net_sharpe": figures.get("net_sharpe"),
            "expression": formula["expression"] if whole else None,
            **found,
        }


def _listed(features: Sequence[Json]) -> list[Json]:
    rows = [{**{key: it[key] for key in ("name", "origin", "weight")}, **it["alpha"]} for it in features]
    return sorted(rows, key=lambda row: -abs(row["weight"]))

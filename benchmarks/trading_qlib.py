"""Qlib's Alpha158 and LightGBM on one file of A shares: forecasts for each of three horizons.

    python benchmarks/trading_qlib.py PRICES OUT TRAIN_START TRAIN_END VALID_START VALID_END

`benchmarks.trading` runs this, with any Python that has pyqlib. The trees have Qlib's published settings for Alpha158,
and stop early by the validation period. The prices have no VWAP, so one of the 158 features is empty.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

HORIZONS = (1, 5, 20)
PUBLISHED = {
    "loss": "mse",
    "colsample_bytree": 0.8879,
    "learning_rate": 0.0421,
    "subsample": 0.8789,
    "lambda_l1": 205.6999,
    "lambda_l2": 580.9768,
    "max_depth": 8,
    "num_leaves": 210,
}


def write_store(prices: Path, store: Path) -> pd.DatetimeIndex:
    """Qlib's binary layout, with adjusted prices, no bar on a suspended day, and the spells of index membership."""
    rows = pd.read_parquet(prices).astype({"volume": float}).assign(date=lambda rows: pd.to_datetime(rows.date))
    wide = rows.pivot(index="date", columns="symbol")
    days, factor, traded = wide.index, wide["adj_factor"], wide["volume"] > 0
    fields = {name: wide[name] * factor for name in ("open", "high", "low", "close")}
    fields["volume"], spells = wide["volume"] / factor, []
    for symbol in factor.columns:
        (folder := store / "features" / symbol.lower()).mkdir(parents=True)
        for name, values in fields.items():
            np.r_[0, values[symbol].where(traded[symbol])].astype("<f4").tofile(folder / f"{name}.day.bin")
        edges = np.flatnonzero(np.diff(np.r_[0, wide["member"][symbol].fillna(0) > 0, 0]))
        spells += [f"{symbol}\t{days[first].date()}\t{days[stop - 1].date()}" for first, stop in edges.reshape(-1, 2)]
    for name, lines in (("calendars/day.txt", days.strftime("%Y-%m-%d")), ("instruments/all.txt", spells)):
        (store / name).parent.mkdir()
        (store / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return days


def main(prices: Path, out: Path, train: tuple[str, str], valid: tuple[str, str]) -> None:
    import qlib
    from qlib.contrib.data.handler import Alpha158
    from qlib.contrib.model.gbdt import LGBModel
    from qlib.data.dataset import DatasetH
    from qlib.data.dataset.handler import DataHandlerLP
    from qlib.data.dataset.processor import CSZScoreNorm, DropnaLabel

    days = write_store(prices, Path("store"))
    qlib.init(provider_uri="store", kernels=1, logging_level="ERROR")
    labels = [f"Ref($close, -{ahead + 1}) / Ref($close, -1) - 1" for ahead in HORIZONS], [str(it) for it in HORIZONS]
    data = Alpha158("all", train[0], days[-1], learn_processors=[], label=labels).fetch(col_set=DataHandlerLP.CS_RAW)
    forecasts = {}
    for ahead in HORIZONS:
        frame = data.drop(columns=[("label", str(other)) for other in HORIZONS if other != ahead])
        learnable = CSZScoreNorm(fields_group="label")(DropnaLabel()(frame).copy())
        # No label may reach into the next period.
        ends = [days[days.searchsorted(period[1]) - ahead - 1] for period in (train, valid)]
        model = LGBModel(**PUBLISHED, num_threads=1)
        segments = {"train": (train[0], ends[0]), "valid": (valid[0], ends[1])}
        model.fit(DatasetH(DataHandlerLP.from_df(learnable), segments), verbose_eval=0)
        forecasts[str(ahead)] = model.predict(DatasetH(DataHandlerLP.from_df(frame), {"test": (valid[0], days[-1])}))
    pd.DataFrame(forecasts).reset_index().to_parquet(out)


if __name__ == "__main__":
    paths = [Path(name).resolve() for name in sys.argv[1:3]]
    os.environ |= {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*paths, (sys.argv[3], sys.argv[4]), (sys.argv[5], sys.argv[6]))

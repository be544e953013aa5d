"""alphalens's side of `benchmarks.tear_sheets`. It imports nothing of ours, so it runs in any environment."""

import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from alphalens import performance, tears, utils

HORIZONS = (1, 5, 20)


def main(folder):
    warnings.simplefilter("ignore")
    factor, prices = pd.read_parquet(folder / "factor.parquet")["factor"], pd.read_parquet(folder / "prices.parquet")
    began = time.process_time()
    # By default it drops extreme returns, which looks ahead.
    data = utils.get_clean_factor_and_forward_returns(factor, prices, periods=HORIZONS, filter_zscore=None)
    tears.create_full_tear_sheet(data)
    seconds = time.process_time() - began

    ic, columns = performance.factor_information_coefficient(data), {}
    returns, _ = performance.mean_return_by_quantile(data, by_date=True)
    for horizon, name in zip(HORIZONS, utils.get_forward_returns_columns(data.columns), strict=True):
        columns[f"rank_ic_{horizon}"] = ic[name]
        columns[f"autocorrelation_{horizon}"] = performance.factor_rank_autocorrelation(data, horizon)
        for quantile in range(1, 6):
            columns[f"q{quantile}_returns_{horizon}"] = returns[name].loc[quantile]
            turnover = performance.quantile_turnover(data["factor_quantile"], quantile, horizon)
            columns[f"q{quantile}_turnover_{horizon}"] = turnover
    pd.DataFrame(columns).astype(float).to_parquet(folder / "daily.parquet")
    print(seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

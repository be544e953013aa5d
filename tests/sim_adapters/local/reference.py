"""The backtest written plainly, a day at a time, to hold the compiled one against."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq


def decayed(signal, days):
    result = np.full(signal.shape, np.nan)
    for day in range(len(signal)):
        window = signal[max(0, day - days + 1) : day + 1][::-1]
        weights = np.arange(days, days - len(window), -1)[:, None] * ~np.isnan(window)
        total = weights.sum(axis=0)
        result[day] = np.nansum(window * weights, axis=0) / np.where(total > 0, total, np.nan)
    return result


def truncated(weights, cap):
    sizes = np.abs(weights)
    if not cap or sizes.max() <= cap:
        return weights
    if np.count_nonzero(sizes) * cap <= 1:
        return np.sign(weights) / np.count_nonzero(sizes)
    scale = brentq(lambda scale: np.minimum(sizes * scale, cap).sum() - 1, 1, 1e12, xtol=1e-12, maxiter=500)
    return np.clip(weights * scale, -cap, cap)


def weights_of(signal, members, labels, cap):
    """`labels` is None for no neutralization."""
    weights = np.zeros(signal.shape)
    for day, values in enumerate(signal.astype(float)):
        valid = members[day] & ~np.isnan(values)
        row = np.where(valid, values, 0)
        if labels is not None:
            groups = np.nan_to_num(labels[day], nan=-1)
            for group in np.unique(groups[valid]):
                inside = valid & (groups == group)
                row[inside] -= row[inside].mean()
        if row.any():
            weights[day] = truncated(row / np.abs(row).sum(), cap)
    return weights


def held(weights, delay):
    """Dated by the day whose return they earn."""
    return np.vstack([np.zeros((delay + 1, weights.shape[1])), weights[: -delay - 1]])


def traded(targets, close, no_buying=False, no_selling=False):
    """Each day's held weights, profit and amount traded. A day without a close is a halt."""
    halted, close = np.isnan(close), pd.DataFrame(close, dtype=float).ffill().to_numpy()
    no_buying, no_selling = no_buying | halted, no_selling | halted
    weights, profit, amount = np.zeros(close.shape), np.zeros(len(close)), np.zeros(len(close))
    position = np.zeros(close.shape[1])
    for day in range(1, len(close)):
        stuck = np.where(targets[day] > position, no_buying[day - 1], no_selling[day - 1])
        weights[day] = np.where(stuck, position, targets[day])
        amount[day] = np.abs(weights[day] - position).sum()
        position = weights[day] * np.nan_to_num(close[day] / close[day - 1], nan=1)
        profit[day] = (position - weights[day]).sum()
    return weights, profit, amount


def sharpe(pnl):
    return pnl.mean() / pnl.std(ddof=1) * 250**0.5

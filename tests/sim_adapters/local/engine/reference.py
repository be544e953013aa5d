"""Every operator written the plain way, in double precision, one window or one group at a time."""

import itertools
import warnings

import numpy as np
from scipy.special import ndtri

from sim_adapters.fastexpr import Constant

NAN = np.nan


def boolean(function):
    return lambda *xs: np.where(np.isnan(sum(xs)), NAN, function(*xs))


def folded(function, neutral=NAN):
    return lambda *xs, filter=False: function.reduce([np.nan_to_num(x, nan=neutral) if filter else x for x in xs])


def bucket(x, buckets, range, skipbegin, skipend, skipboth, nangroup):
    label = np.searchsorted(np.float32(buckets), x).astype(float)
    label[(label == 0) & (skipbegin or skipboth) | (label == len(buckets)) & (skipend or skipboth)] = NAN
    return np.where(np.isnan(x), len(buckets) + 1 if nangroup else NAN, label)


def delay(x, lookback=1):
    return np.vstack([np.full((lookback, x.shape[1]), NAN), x])[: len(x)]


def jump_decay(x, lookback, sensitivity, force, stddev):
    change = x - delay(x)
    limit = sensitivity * (over_windows(np.std, [x], lookback) if stddev else 1)
    return np.where(np.float32(abs(change)) > np.float32(limit), delay(x) + force * change, x)


def inst_tvr(x, lookback):
    return over_windows(np.sum, [abs(x - delay(x))], lookback - 1) / over_windows(np.sum, [abs(x)], lookback - 1)


PANELS = {
    "add": folded(np.add, 0),
    "subtract": folded(np.subtract, 0),
    "multiply": folded(np.multiply, 1),
    "max": folded(np.maximum),
    "min": folded(np.minimum),
    "inverse": np.reciprocal,
    "reverse": np.negative,
    "power": lambda x, y, precise: np.where(np.isnan(x + y), NAN, x**y),
    "signed_power": lambda x, y: np.where(np.isnan(y), NAN, np.sign(x) * abs(x) ** y),
    **{name: getattr(np, name) for name in ("divide", "abs", "sign", "log", "sqrt", "exp", "tanh", "floor")},
    **{f"arc_{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{name: boolean(getattr(np, f"logical_{name}")) for name in ("and", "or", "not")},
    **{
        name: boolean(getattr(np, name))
        for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
    },
    "is_nan": np.isnan,
    "if_else": lambda c, a, b: np.where(np.isnan(c), NAN, np.where(c != 0, a, b)),
    "bucket": bucket,
    "to_nan": lambda x, value, reverse: np.nan_to_num(x, nan=value) if reverse else np.where(x == value, NAN, x),
    "purify": lambda x: x,
    "nan_mask": lambda x, y: np.where(y < 0, NAN, x),
    "tail": lambda x, lower, upper, newval: np.where((lower < x) & (x < upper), newval, x),
    "left_tail": lambda x, maximum: np.where(x > maximum, NAN, x),
    "right_tail": lambda x, minimum: np.where(x < minimum, NAN, x),
    "s_log_1p": lambda x: np.sign(x) * np.log1p(abs(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "round_down": lambda x, f: x // f * f,
    "fraction": lambda x: np.modf(x)[0],
    "ts_delay": delay,
    "ts_delta": lambda x, lookback: x - delay(x, lookback),
    "ts_returns": lambda x, lookback, mode: (x - (old := delay(x, lookback))) / (old if mode == 1 else (x + old) / 2),
    "log_diff": lambda x: np.log(x) - np.log(delay(x)),
    "ts_weighted_decay": lambda x, k: k * x + (1 - k) * delay(x),
    "hump_decay": lambda x, p, relative: np.where(
        abs(x - delay(x)) <= p * (abs(x + delay(x)) if relative else 1), delay(x), x
    ),
    "jump_decay": jump_decay,
    "inst_tvr": inst_tvr,
    "ts_step": lambda x: np.indices(x.shape)[0],
    "ts_count_nans": lambda x, lookback: over_windows(np.sum, [np.isnan(x)], lookback),
}


def rank(x):
    return ((x[:, None] > x).sum(1) + ((x[:, None] == x).sum(1) - 1) / 2) / (len(x) - 1) if len(x) > 1 else x * 0 + 0.5


def quantile(x, driver, sigma=1):
    p = 1 / len(x) + rank(x) * (1 - 2 / len(x))
    return sigma * {"gaussian": ndtri(p), "cauchy": np.tan(np.pi * (p - 0.5)), "uniform": p - p.mean()}[driver]


def zscore(x):
    return (x - x.mean()) / x.std()


def place(x):
    return (x - x.min()) / np.ptp(x)


def fit(y, x):
    slope = np.mean((x - x.mean()) * (y - y.mean())) / x.var()
    return slope, y.mean() - slope * x.mean()


def fitted(y, x):
    return np.polyval(fit(y, x), x)


def project(x, y):
    return y * (x @ y) / (y @ y)


def regression(y, x, rettype):
    (slope, intercept), line, n = fit(y, x), fitted(y, x), len(x)
    sse, sst, sxx = np.sum((y - line) ** 2), y.var() * n + 0 * slope, x.var() * n
    mse = sse / (n - 2)
    errors = np.sqrt(mse / sxx), np.sqrt(mse * (1 / n + x.mean() ** 2 / sxx))
    return [y - line, intercept, slope, line, sse, sst, 1 - sse / sst, mse, *errors][rettype]


def entropy(x):
    bins = np.minimum((x - x.min()) * 10 // (np.ptp(x) or 1), 9)
    shares = np.unique(bins, return_counts=True)[1] / len(x)
    return -shares @ np.log(shares)


def theil_sen(x, y):
    return np.median(
        [(x[i] - x[j]) / (y[i] - y[j]) for i, j in itertools.combinations(range(len(x)), 2) if y[i] != y[j]]
    )


# Of a window's complete days, oldest first. An array result has a value for each, and counts only if today is there.
WINDOWS = {
    "ts_sum": np.sum,
    "ts_mean": np.mean,
    "ts_product": np.prod,
    "ts_std_dev": np.std,
    "ts_max": np.max,
    "ts_min": np.min,
    "ts_median": np.median,
    "ts_percentage": lambda x, percentage: np.quantile(x, q=percentage),
    "ts_av_diff": lambda x: x - x.mean(),
    "ts_zscore": zscore,
    "ts_ir": lambda x: x.mean() / x.std(),
    "ts_rank": lambda x, constant: rank(x) + constant,
    "ts_scale": lambda x, constant: place(x) + constant,
    "ts_quantile": quantile,
    "ts_max_diff": lambda x: x - x.max(),
    "ts_min_diff": lambda x: x - x.min(),
    "ts_min_max_diff": lambda x, f: x - f * (x.min() + x.max()),
    "ts_min_max_cps": lambda x, f: x.min() + x.max() - f * x,
    "ts_corr": lambda x, y: np.mean(zscore(x) * zscore(y)),
    "ts_covariance": lambda y, x: np.mean((x - x.mean()) * (y - y.mean())) if len(x) > 1 else NAN,
    "ts_regression": regression,
    "ts_moment": lambda x, k: np.mean((x - x.mean()) ** k),
    "ts_skewness": lambda x: np.mean(zscore(x) ** 3),
    "ts_kurtosis": lambda x: np.mean(zscore(x) ** 4) - 3,
    "ts_co_skewness": lambda y, x: np.mean(zscore(y) * zscore(x) ** 2),
    "ts_co_kurtosis": lambda y, x: np.mean(zscore(y) * zscore(x) ** 3),
    "ts_entropy": entropy,
    "ts_mean_abs_dev": lambda x: np.mean(abs(x - x.mean())),
    "ts_theilsen": theil_sen,
    "ts_vector_proj": project,
    "ts_vector_neut": lambda x, y: x - project(x, y),
}


def over_windows(function, inputs, lookback, empty=NAN, **attributes):
    result = np.full(inputs[0].shape, empty)
    for t, j in np.ndindex(result.shape):
        window = np.array([x[max(0, t - lookback + 1) : t + 1, j] for x in inputs])
        complete = ~np.isnan(window).any(axis=0)
        if complete.any():
            value = function(*window[:, complete], **attributes)
            result[t, j] = value if np.ndim(value) == 0 else value[-1] if complete[-1] else NAN
    return result


def kth_element(x, lookback, k, ignore):
    values = [value for value in x if not np.isnan(value) and value not in ignore]
    return values[k - 1] if len(values) >= k else NAN


def decay_linear(x, lookback, dense):
    weights = np.arange(lookback, 0, -1)
    return np.nansum(x * weights[: len(x)]) / (weights[: len(x)][~np.isnan(x)] if dense else weights).sum()


def decay_exp_window(x, lookback, factor, nan):
    weights = factor ** np.arange(len(x)) * ~np.isnan(x)
    result = np.nansum(x * weights) / weights.sum()
    return result if nan else np.nan_to_num(result)


# Of a window with its gaps, newest first.
AGES = {
    "ts_arg_max": lambda x, lookback: np.nanargmax(x),
    "ts_arg_min": lambda x, lookback: np.nanargmin(x),
    "ts_decay_linear": decay_linear,
    "ts_decay_exp_window": decay_exp_window,
    "kth_element": kth_element,
    "ts_backfill": lambda x, lookback, k, ignore: kth_element(
        x, lookback, k if np.isnan(x[0]) or x[0] in ignore else 1, ignore
    ),
    "last_diff_value": lambda x, lookback: NAN if np.isnan(x[0]) else kth_element(x, lookback, 1, [x[0]]),
}


def over_ages(function, x, empty, **attributes):
    result = np.full(x.shape, empty if attributes.get("nan", True) else 0.0)
    for t, j in np.ndindex(x.shape):
        window = x[t::-1, j][: attributes["lookback"]]
        if not np.isnan(window).all():
            result[t, j] = function(window, **attributes)
    return result


def index_of(pick, x, lookback, empty):
    result = np.full(x.shape, empty)
    for t, j in np.ndindex(x.shape):
        window = x[max(np.argmax(~np.isnan(x[:, j])), t - lookback + 1) : t + 1, j]
        if not np.isnan(window).all():
            result[t, j] = pick(window) + 1
    return result


def days_from_last_change(x):
    result = np.full(x.shape, NAN)
    for j in range(x.shape[1]):
        value = changed = NAN
        for t in np.flatnonzero(~np.isnan(x[:, j])):
            if x[t, j] != value:
                value, changed = x[t, j], t
            result[t, j] = t - changed
    return result


def day_by_day(step, *inputs):
    days = itertools.accumulate(zip(*inputs, strict=True), lambda old, today: step(old, *today), initial=NAN)
    return np.array(list(days)[1:])


def limited(x, limit, hold):
    def step(old, x, limit):
        moved = np.where(abs(x - old) <= limit, old if hold else x, old + np.sign(x - old) * limit)
        return np.where(np.isnan(x + limit), NAN, np.where(np.isnan(old), x, moved))

    return day_by_day(step, x, limit)


PANELS |= {
    "days_from_last_change": days_from_last_change,
    "trade_when": lambda *inputs: day_by_day(
        lambda old, x, y, z: np.where(z > 0, NAN, np.where(x > 0, y, old)), *inputs
    ),
    "ts_delta_limit": lambda x, y, limit_volume: limited(x, abs(y * limit_volume), hold=False),
}


def normalize(x, usestd, limit):
    return np.clip((x - x.mean()) / (x.std(ddof=1) if usestd else 1), -(limit or np.inf), limit or np.inf)


def scale(x, scale, longscale=None, shortscale=None):
    if longscale is None and shortscale is None:
        return x * scale / abs(x).sum()
    x = x.copy()
    for leg, size in ((x > 0, longscale), (x < 0, shortscale)):
        if size is not None:
            x[leg] *= size / abs(x[leg].sum())
    return x


def winsorize(x, std, ddof=0):
    return np.clip(x, x.mean() - std * x.std(ddof=ddof), x.mean() + std * x.std(ddof=ddof)) if len(x) > 1 else x


def group_normalize(x, constantcheck, tolerance, scale):
    return x * (NAN if constantcheck and np.ptp(x) < tolerance else scale / abs(x).sum())


# Of one group's complete stocks on one day. A single number is the whole group's.
SECTIONS = {
    "rank": lambda x, rate: rank(x),
    "quantile": quantile,
    "zscore": zscore,
    "normalize": normalize,
    "scale": scale,
    "scale_down": lambda x, constant: place(x) - constant,
    "winsorize": winsorize,
    "truncate": lambda x, maxpercent: np.sign(x) * np.minimum(abs(x), maxpercent * abs(x).sum()),
    "pasteurize": lambda x: x,
    "vector_proj": project,
    "vector_neut": lambda x, y: x - project(x, y),
    "regression_proj": fitted,
    "regression_neut": lambda y, x: y - fitted(y, x),
    "group_neutralize": lambda x: x - x.mean(),
    "group_rank": rank,
    "group_zscore": zscore,
    "group_scale": place,
    "group_normalize": group_normalize,
    "group_vector_neut": lambda x, y: x - project(x, y),
    "group_mean": lambda x, weight: x @ weight / weight.sum(),
    "group_count": len,
    "group_std_dev": np.std,
    **{f"group_{name}": getattr(np, name) for name in ("sum", "max", "min", "median")},
}


def each_group(labels):
    for t, today in enumerate(labels):
        for label in np.unique(today[~np.isnan(today)]):
            yield t, today == label


def over_groups(function, inputs, labels, fill, **attributes):
    result = np.full(labels.shape, NAN)
    for t, group in each_group(labels):
        complete = group & ~np.isnan(sum(x[t] for x in inputs))
        if complete.any():
            value = function(*(x[t, complete] for x in inputs), **attributes)
            result[t, complete if np.ndim(value) else group & (fill | ~np.isnan(inputs[0][t]))] = value
    return result


def group_backfill(x, labels, lookback, std):
    result = np.full(x.shape, NAN)
    for t, group in each_group(labels):
        pool = x[max(0, t - lookback + 1) : t + 1, group]
        result[t, group] = np.nan_to_num(x[t, group], nan=winsorize(pool[~np.isnan(pool)], std, ddof=1).mean())
    return result


def densify(*groups):
    result = np.full(groups[0].shape, NAN)
    for t, labels in enumerate(np.stack(groups, axis=2)):
        known = ~np.isnan(labels).any(axis=1)
        result[t, known] = np.unique(labels[known], axis=0, return_inverse=True)[1].ravel()
    return result


EVENTS = {
    "vec_avg": np.mean,
    "vec_sum": np.sum,
    "vec_max": np.max,
    "vec_min": np.min,
    "vec_count": len,
    "vec_range": np.ptp,
    "vec_stddev": np.std,
    "vec_norm": lambda events: abs(events).sum(),
}


def over_events(function, v):
    cells = [events[np.isfinite(events)] for events in v.reshape(-1, v.shape[2])]
    return np.reshape([function(events) if len(events) or function is len else NAN for events in cells], v.shape[:2])


def _apply(name, inputs, attributes, inside, nan_handling):
    empty = 0.0 if nan_handling else NAN
    if name == "ts_regression":
        inputs[1] = delay(inputs[1], attributes.pop("lag"))
    if name in WINDOWS:
        return over_windows(WINDOWS[name], inputs, empty=empty, **attributes)
    if name in AGES:
        return over_ages(AGES[name], inputs[0], empty, **attributes)
    if name.startswith("ts_index_of_"):
        return index_of(getattr(np, f"arg{name[-3:]}"), inputs[0], attributes["lookback"], empty)
    if name in EVENTS:
        return over_events(EVENTS[name], inputs[0])
    if name in SECTIONS:
        labels = inputs.pop() + inside if name.startswith("group") else inside
        return over_groups(SECTIONS[name], inputs, labels, nan_handling, **attributes)
    if name == "hump":
        book = np.nansum(abs(inputs[0] + inside), axis=1, keepdims=True)
        return limited(inputs[0], attributes["hump"] * book + inside, hold=True)
    if name == "group_backfill":
        return group_backfill(inputs[0], inputs[1] + inside, **attributes)
    if name in ("densify", "group_cartesian_product"):
        return densify(*(g + inside for g in inputs))
    return PANELS[name](*inputs, **attributes)


def reference(call, fields, universe, nan_handling):
    """The value of one operator on fields and constants."""
    inputs = [
        np.full(universe.shape, x.value) if isinstance(x, Constant) else fields[x.name].astype(float)
        for x in call.inputs
    ]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        result = _apply(call.operator, inputs, dict(call.attributes), np.where(universe, 0, NAN), nan_handling)
        result = np.float32(result)
    return np.where(np.isfinite(result), result, NAN)

"""At least one call of every operator, and one for each attribute that changes its path. `{d}` is the window."""

from sim_adapters.fastexpr import LOCAL_OPERATORS, OPERATORS

_VARIANTS = """
add(x, y, z, filter=true) | subtract(x, y, z, filter=true) | multiply(x, y, z, filter=true) | max(x, y, z)
power(x, 2) | power(x, 0.5) | power(x, 3) | power(x, -1) | power(x, 0) | signed_power(x, 0.5) | signed_power(x, 1.5)
to_nan(x, value=1) | to_nan(x, value=1, reverse=true) | tail(x, lower=-1, upper=2, newval=7) | round_down(x, f=0.25)
ts_rank(x, {d}, constant=-0.5) | ts_scale(x, {d}, constant=1) | ts_decay_linear(x, {d}, dense=true)
ts_quantile(x, {d}, driver=uniform) | ts_quantile(x, {d}, driver=cauchy) | ts_percentage(x, {d}, percentage=0.9)
ts_backfill(x, {d}, k=2) | ts_backfill(x, {d}, ignore="NAN 0") | ts_returns(x, {d}, mode=2)
kth_element(x, {d}, k=1) | kth_element(x, {d}, k=3, ignore="NAN 0 1") | ts_regression(y, x, {d}, lag=2)
ts_moment(x, {d}, k=1) | ts_moment(x, {d}, k=2) | ts_moment(x, {d}, k=3) | ts_moment(x, {d}, k=6)
ts_decay_exp_window(x, {d}, factor=0.7) | ts_decay_exp_window(x, {d}, factor=0, nan=false)
hump(x, hump=0.03125) | hump_decay(x, p=1) | hump_decay(x, p=0.5, relative=true) | jump_decay(x, {d}, stddev=false)
normalize(x, useStd=true, limit=1) | quantile(x, driver=uniform, sigma=2) | quantile(x, driver=cauchy)
scale(x, scale=3) | scale(x, longscale=2) | scale(x, longscale=2, shortscale=3) | scale_down(x, constant=1)
winsorize(x, std=1) | truncate(x, maxPercent=0.05) | group_normalize(x, g, constantCheck=true, tolerance=3.5, scale=2)
group_backfill(x, h, {d}, std=1) | group_rank(x, h) | group_neutralize(x, h) | group_mean(x, 1, g) | group_sum(x, y)
bucket(x, buckets="-1,0,2", skipBegin=true, NaNGroup=true)
bucket(x, buckets="0,1", skipEnd=true) | bucket(x, buckets="0,1", skipBoth=true) | densify(x)
"""


def _plain_call(operator):
    names = {"MATRIX": iter("xyz"), "GROUP": iter("gh"), "VECTOR": iter("v")}
    arguments = [next(names[kind]) for kind in operator.inputs] + ["{d}"] * operator.windowed
    arguments += {"bucket": ['range="-1,1,0.25"'], "kth_element": ["k=2"]}.get(operator.name, [])
    return f"{operator.name}({', '.join(arguments)})"


PLAIN_CALLS = [_plain_call(OPERATORS[name]) for name in sorted(LOCAL_OPERATORS)]
CALLS = PLAIN_CALLS + [call.strip() for line in _VARIANTS.strip().splitlines() for call in line.split("|")]
CALLS += [f"ts_regression(y, x, {{d}}, rettype={rettype})" for rettype in range(1, 10)]

"""The portfolio in the terminal: what it is made of, and how it trades."""

from agonalpha.cli.output import WIDTH, explain, say
from agonalpha.store.records import Json
from agonalpha.wording import counted, model_in_words, settings_in_words

SHOWN = 12
"""How many of a blend's heaviest features are listed."""
LONGEST_FORMULA = 4 * WIDTH
_ORIGINS = {"search": "found signal", "classic": "classic feature", "known": "known alpha"}


def portfolio_in_words(portfolio: Json) -> str:
    """What it is made of, and what it earned in the validation period."""
    origins = [it["origin"] for it in _held(portfolio)] or ["search"] * len(portfolio["members"])
    parts = [counted(origins.count(origin), noun) for origin, noun in _ORIGINS.items() if origin in origins]
    text, test = f"The portfolio blends {' and '.join(parts)}.", portfolio["validation"]
    if not test:
        return text + " Its model is not fitted yet." * (portfolio["sharpe"] is None)
    if "information_ratio" in test:
        return f"{text} It is long only, and in validation had {active_in_words(test)}."
    return f"{text} In validation: {test['net_returns']:+.1%} a year, net."


def active_in_words(figures: Json) -> str:
    """What a long-only book earned beyond its universe."""
    return (
        f"net returns of {figures['active_returns']:+.1%} a year against the universe, an information ratio of "
        f"{figures['information_ratio']:.2f}"
    )


def draw_portfolio(portfolio: Json) -> None:
    """Print the heaviest features of its blend, or else its members, and then its formula."""
    explain(portfolio_in_words(portfolio))
    if model := portfolio["model"]:
        explain(model_in_words(model))
    if portfolio["blend"]:
        _draw_blend(portfolio)
    else:
        for member in portfolio["members"]:
            sharpe = member.get("net_sharpe")
            alone = f"Sharpe {member['sharpe']:.2f}" if sharpe is None else f"net Sharpe {sharpe:.2f}"
            words = f"{alone}, adds a t of {member['gain']:.1f}; {settings_in_words(member['settings'])}"
            say(f"  {member['weight']:4.0%}  {member['expression']}\n        from {member['node']}, {words}")
    formula, size = portfolio["formula"], len(_held(portfolio) or portfolio["members"])
    if formula and size > 1:
        part = "All" if formula["members"] >= size else formula["members"]
        tracks = "" if formula["tracking"] is None else f", which correlates {formula['tracking']:.2f} with it"
        text = f"{part} fit in one expression{tracks} ({settings_in_words(formula['settings'])})"
        if len(formula["expression"]) > LONGEST_FORMULA:
            explain(f"{text}. --json has it.")
        else:
            explain(f"{text}:")
            say(f"  {formula['expression']}")


def _held(portfolio: Json) -> list[Json]:
    return [feature for feature in portfolio["blend"] or () if feature["weight"]]


def _draw_blend(portfolio: Json) -> None:
    """Every feature that the search found is listed, however light."""
    held, members = _held(portfolio), {it["member"]: it for it in portfolio["members"]}
    shown = [it for place, it in enumerate(held) if place < SHOWN or it["origin"] == "search"]
    for feature in shown:
        member, settings = members.get(feature["name"]), feature["settings"]
        origin = f"from {member['node']}, adds a t of {member['gain']:.1f}" if member else feature["name"]
        is_plain = settings["decay"] <= 1 and settings["neutralization"] == "MARKET"
        remark = "; ".join([origin] + [settings_in_words(settings)] * (not is_plain))
        line = f"  {feature['weight']:+6.1%}  {feature['expression']}"
        say(f"{line}  ({remark})" if len(line) + len(remark) + 4 <= WIDTH else f"{line}\n{'':10}({remark})")
    if rest := len(held) - len(shown):
        share = sum(abs(it["weight"]) for it in held) - sum(abs(it["weight"]) for it in shown)
        say(f"  {rest} more have {share:.0%} of the weight. --json lists them.")

"""The portfolio in the terminal: what it is made of, and how it trades."""

from agonalpha.cli.output import say
from agonalpha.store.records import Json
from agonalpha.wording import model_in_words

_SHOWN = 5
"""How many of a blend's heaviest features are shown when a search ends."""
_ORIGINS = {"search": "found by the search", "classic": "from the classic library", "known": "known"}


def settings_in_words(settings: Json) -> str:
    """The settings that a proposer may choose."""
    return f"{settings['neutralization']}, decay {settings['decay']}, truncation {settings['truncation']:g}"


def draw_holdings(portfolio: Json, whole: bool) -> None:
    """Print the members, or the blend: all of it and its formula if `whole`, else its heaviest features."""
    if portfolio["blend"]:
        _draw_blend(portfolio, whole)
    else:
        for member in portfolio["members"]:
            sharpe = member.get("net_sharpe")
            alone = f"Sharpe {member['sharpe']:.2f}" if sharpe is None else f"net Sharpe {sharpe:.2f}"
            words = f"{alone}, adds a t of {member['gain']:.1f}; {settings_in_words(member['settings'])}"
            say(f"  {member['weight']:4.0%}  {words}; from {member['node']}\n        {member['expression']}")
    formula, size = portfolio["formula"], len(portfolio["blend"] or portfolio["members"])
    if whole and formula and size > 1:
        part = (
            "As"
            if formula["members"] == size
            else f"It is too long for one expression. {formula['members']} of them as"
        )
        tracks = "" if formula["tracking"] is None else f", correlating {formula['tracking']:.3f} with the portfolio"
        say(f"\n{part} one{tracks}; {settings_in_words(formula['settings'])}:\n  {formula['expression']}")


def _draw_blend(portfolio: Json, whole: bool) -> None:
    held, members = [it for it in portfolio["blend"] if it["weight"]], {it["member"]: it for it in portfolio["members"]}
    counts = {words: sum(it["origin"] == origin for it in held) for origin, words in _ORIGINS.items()}
    say(f"  It blends {', '.join(f'{count} {words}' for words, count in counts.items() if count)}.")
    if model := portfolio["model"]:
        say(f"  {model_in_words(model)}")
    if (figures := portfolio["metrics"]) and "information_ratio" in figures:
        active = f"active returns {figures['active_returns']:.1%}, information ratio {figures['information_ratio']:.2f}"
        say(f"  It is long only. Against the universe, after costs: {active}.")
    for feature in held[: None if whole else _SHOWN]:
        member, settings = members.get(feature["name"]), feature["settings"]
        note = f"from {member['node']}, adds a t of {member['gain']:.1f}" if member else feature["name"]
        plain = settings["decay"] <= 1 and settings["neutralization"] == "MARKET"
        notes = ["classic"] * (feature["origin"] == "classic") + [note] + [settings_in_words(settings)] * (not plain)
        say(f"  {feature['weight']:+6.1%}  {feature['expression']}  ({'; '.join(notes)})")

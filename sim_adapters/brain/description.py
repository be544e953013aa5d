"""An alpha's description, in the form that the Power Pool requires.

It is written from the expression itself, the catalogue's words for its fields and the definitions of its operators, so
it says nothing that the alpha does not do.
"""

from collections.abc import Mapping

from sim_adapters.brain import replies
from sim_adapters.brain.account import Account
from sim_adapters.brain.datasets import field_details
from sim_adapters.brain.replies import SuperAlpha, reading
from sim_adapters.brain.session import Session
from sim_adapters.fastexpr import OPERATORS, Call, fields_of, parse, render, subexpressions
from sim_adapters.records import Alpha

HEADINGS = ("Idea:", "Rationale for data used:", "Rationale for operators used:")
SHORTEST = 100


def describe(alpha: Alpha, fields: Mapping[str, str], idea: str = "") -> str:
    """A regular alpha's three lines. `fields` says what each field is, and `idea` why the alpha should earn."""
    expr, settings = parse(alpha.expression), alpha.settings
    groups = "" if settings.neutralization == "NONE" else f", neutralized by {settings.neutralization.lower()}"
    decay = f", averaged over {settings.decay} days" if settings.decay > 1 else ""
    does = f"Buys the stocks where {render(expr)} is high and sells those where it is low{decay}{groups}."
    data = [f"{name} ({fields[name].rstrip('.')})" if fields.get(name) else name for name in fields_of(expr)]
    names = dict.fromkeys(part.operator for part in subexpressions(expr) if isinstance(part, Call))
    meanings = [f"{OPERATORS[x].signature}: {OPERATORS[x].meaning.rstrip('.')}" if x in OPERATORS else x for x in names]
    parts = (
        f"{idea} {does}",
        f"It reads {'; '.join(data) or 'no field'}.",
        f"{'; '.join(meanings) or 'None is used'}.",
    )
    return "\n".join(" ".join([heading, *part.split()]) for heading, part in zip(HEADINGS, parts, strict=True))


def describe_super(alpha: SuperAlpha, idea: str = "") -> dict[str, str]:
    """A SuperAlpha's descriptions, under the keys `selection` and `combo`."""
    extras, settings = dict(alpha.settings.extras), alpha.settings
    kept = {"POSITIVE": "positive", "NON_ZERO": "not zero"}.get(str(extras.get("selectionHandling")), "a number")
    selection = (
        f"{idea} Scores each submitted alpha of {settings.region}, delay {settings.delay}, by {alpha.selection}. Of "
        f"those whose score is {kept}, it keeps up to {extras.get('selectionLimit')}, the highest scores first."
    )
    combo = (
        f"Each day, weighs every selected alpha in proportion to {alpha.expression}, and adds up the weighted "
        f"positions into one book. The neutralization is {settings.neutralization} and the decay {settings.decay}."
    )
    return {"selection": " ".join(selection.split()), "combo": " ".join(combo.split())}


async def write_description(
    session: Session, account: Account, alpha_id: str, idea: str = "", *, replace: bool = False
) -> list[str]:
    """Describe the alpha, and give the texts that were written. Without `replace`, one that it has is kept."""
    data = await account.alpha(alpha_id)
    with reading(f"the alpha {alpha_id}"):
        alpha = replies.alpha_of(data)
        parts = ("selection", "combo") if isinstance(alpha, SuperAlpha) else ("regular",)
        wanted = [part for part in parts if replace or not data[part].get("description")]
    if not wanted:
        return []
    if isinstance(alpha, SuperAlpha):
        texts = describe_super(alpha, idea)
    else:
        details = {name: await field_details(session, name) for name in fields_of(parse(alpha.expression))}
        fields = {name: found[0].description or "" for name, found in details.items() if found}
        texts = {"regular": describe(alpha, fields, idea)}
    await account.edit(alpha_id, {part: {"description": texts[part]} for part in wanted})
    return [texts[part] for part in wanted]

"""When two alphas are the same request: the canonical form of an alpha, and the key under which a run stores it."""

from sim_adapters.base_model import digest
from sim_adapters.fastexpr import canonical, canonical_text, negate, parse
from sim_adapters.records import Alpha


def request_key(alpha: Alpha) -> str:
    """The hash of an alpha's expression and settings, by which a run finds a simulation that it has paid for.

    A key never changes between releases: a new setting is an `added_field`, which counts only where it is used.
    """
    return digest(alpha.model_dump_json())


def canonical_alpha(alpha: Alpha) -> Alpha:
    """The alpha with its expression in the one spelling that all equivalent spellings share."""
    return Alpha(expression=canonical(alpha.expression), settings=alpha.settings)


def negated(alpha: Alpha) -> Alpha:
    """The canonical alpha that swaps this one's long and short sides."""
    return Alpha(expression=canonical_text(negate(parse(alpha.expression))), settings=alpha.settings)

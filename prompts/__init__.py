"""The text that the roles are given: a prompt for each, and notes on the economic mechanisms behind signals."""

from importlib.resources import files


def prompt(role: str) -> str:
    """The standard prompt of a role, such as `proposer`."""
    return (files(__name__) / f"{role}.md").read_text(encoding="utf-8")


def notes() -> dict[str, str]:
    """The notes on economic mechanisms, by name."""
    found = sorted((files(__name__) / "readings").iterdir(), key=lambda file: file.name)
    return {file.name[:-3]: file.read_text(encoding="utf-8") for file in found if file.name.endswith(".md")}

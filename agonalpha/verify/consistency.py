"""What a run declares, against what its events and its journal say that it did."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from agonalpha.daemon.setups import Setup, read_setups
from agonalpha.journal.recorded import RecordedContext
from agonalpha.journal.vertices import recorded_vertices
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member, NodeRow
from agonalpha.verify.outcome import Outcome
from roles.calls import Usage
from roles.library import Library
from scheduler.events import Complete, read_events
from scheduler.replay import replay
from sim_adapters.keys import canonical_alpha, negated
from sim_adapters.records import Record, Result
from sim_adapters.scoring.reflection import reflect

_CHARGE = ("node", "name", *Usage.model_fields)
_RELEASE = re.compile(r"[-@_:](latest|\d{4}-\d\d-\d\d|\d{8}|\d{3,4})$")


class ConsistencyChecks:
    """Each public method is one check of `verify`, and writes what it finds into the outcome that it is given."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @cached_property
    def journaled(self) -> bool:
        """Whether there is more than a tree. A run that was made from a log has no setup and no evidence."""
        return bool(self._reader.setups() or self._reader.report_hashes())

    @cached_property
    def _events(self) -> list[Json]:
        return [event | {"number": number} for number, event in enumerate(self._reader.events(), 1)]

    @cached_property
    def _nodes(self) -> list[NodeRow]:
        return self._reader.nodes()

    @cached_property
    def _setups(self) -> list[Setup]:
        return read_setups(self._reader)

    def _of(self, *kinds: str) -> Iterator[Json]:
        return (event for event in self._events if event["type"] in kinds)

    def scheduler(self, outcome: Outcome) -> None:
        """Every dispatch is decided again, and the tree is what the events make of it."""
        if self._reader.last_event() != len(self._events):
            outcome.problems.append("Events are missing from run.db.")
        decisions = 0
        if any(self._of("start")):
            replayed = replay(read_events(self._reader.event_lines()))
            decisions = replayed.decisions
            outcome.notes += [f"{replayed.note.capitalize()}."] if replayed.note else []
            if difference := replayed.difference:
                outcome.problems.append(f"Event {difference.line}: {difference.message}.")
        told: dict[str, Json] = defaultdict(dict)
        for event in self._of("dispatch", "complete", "discard", "replace"):
            status = {"dispatch": "pending", "discard": "discarded"}.get(event["type"], "done")
            told[event["node"]] |= event | {"status": status, "number": int(event["node"])}
        for row in map(vars, self._nodes):
            said = told.pop(row["id"], {"status": None})
            if (row["decision"] or {}).get("pick", {}).get("trial") != said.get("trial"):
                outcome.problems.append(f"Node {row['id']} differs from its events in its parent trial.")
            if keys := [key for key in row if key in said and row[key] != said[key]]:
                outcome.problems.append(f"Node {row['id']} differs from its events in {', '.join(keys)}.")
        outcome.problems += [f"Node {node} is in the events but not in the tree." for node in told]
        frozen = {event["node"]: event["hash"] for event in self._of("report")}
        stored = self._reader.report_hashes()
        odd = sorted({node for node, _ in frozen.items() ^ stored.items()})
        outcome.problems += [f"The report of node {node} is not the one that was frozen." for node in odd]
        outcome.checked = f"{decisions:,} decisions, and the tree against the events"
        for grown in read_events(json.dumps(it) for it in self._of("complete") if "trials" in it and self.journaled):
            if isinstance(grown, Complete) and not self._has_its_trials(grown):
                outcome.problems.append(f"The graph's trials of node {grown.node} are not those of its report.")

    def _has_its_trials(self, event: Complete) -> bool:
        """Margins and signatures were measured on the portfolio and the market, which the journal does not hold."""
        artifact = self._reader.artifact(event.node)
        if not artifact or not event.growth:
            return False
        context = RecordedContext(self._reader, artifact, event.node, Library())
        found = [vertex for vertex, _ in recorded_vertices(context, artifact)]
        return found == [replace(vertex, margin=0.0, signature=None) for vertex in event.growth.trials]

    def library(self, outcome: Outcome) -> None:
        """The library holds the accepted nodes and no others, each with its winner's PnL."""
        admitted = [event["node"] for event in self._of("complete") if event.get("accepted")]
        replaced = {event["node"] for event in self._of("replace")}
        admitted = [node for node in admitted if node not in replaced]
        winners = {row.id: row.winner for row in self._nodes}
        held = {member.name: member.pnl for member in self._reader.library() if member.name in winners}
        outcome.problems += _disagreements("library", admitted, list(held))
        for node, pnl in held.items():
            paid = (winner := winners[node]) and self._reader.paid_step(winner["request"])
            if not paid or not paid.pnl or paid.pnl.values.tobytes() != pnl.values.tobytes():
                outcome.problems.append(f"The library's PnL for {node} is not that of its winner.")
        outcome.checked = f"{len(held):,} alphas against their admissions"

    def portfolio(self, outcome: Outcome) -> None:
        """The members are those that were admitted and not evicted, and each agrees with its simulation."""
        admitted: set[str] = set()
        for event in self._of("admit", "evict"):
            (admitted.add if event["type"] == "admit" else admitted.discard)(event["member"])
        members = self._reader.meta().get("portfolio", [])
        outcome.problems += _disagreements("portfolio", sorted(admitted), [member["member"] for member in members])
        for member in members:
            if not self._borne_out(member):
                outcome.problems.append(f"The portfolio's member {member['member']} differs from its evidence.")
        if members and not math.isclose(total := sum(member["weight"] for member in members), 1, abs_tol=0.011):
            outcome.problems.append(f"The portfolio's weights add up to {total:.4f}.")
        outcome.checked = f"{len(members):,} members against their admissions and evidence"

    def _borne_out(self, member: Member) -> bool:
        step = self._reader.paid_step(member["request"])
        if not step or step.source != member["member"]:
            return False
        record = Record.model_validate_json(step.result or "")
        held = (canonical_alpha if member["sign"] > 0 else negated)(record.alpha).expression
        figures = (reflect(Result(record, step.pnl)).record if member["sign"] < 0 else record).metrics
        shown = member["expression"], member["sharpe"], member.get("net_sharpe")
        return shown == (held, figures.sharpe, figures.net_sharpe)

    def budget(self, outcome: Outcome) -> None:
        """A resume may lower a cap below what is spent, so spending is held to the highest that was ever in force."""
        meta, simulations = self._reader.meta(), self._reader.simulations()
        roles = self._reader.spend("role").values()
        spent = {
            "nodes": sum(1 for _ in self._of("complete")),
            "simulations": simulations,
            "tokens": sum(role["input_tokens"] + role["output_tokens"] for role in roles),
            "usd": sum(role["usd"] or 0.0 for role in roles),
        }
        *earlier, latest = self._setups
        for name, amount in spent.items():
            caps: list[Any] = [*(getattr(each.config.caps, name) for each in earlier), meta["caps"].get(name)]
            if None not in caps and amount > max(caps) + 1e-9:
                outcome.problems.append(f"The run has spent {amount:,} {name}, over its cap of {max(caps):,}.")
        if not latest.config.budget.model_dump(exclude_none=True).items() <= meta["caps"].items():
            outcome.problems.append("The budget that the run shows is not the one that it was served with.")
        if any(
            dict(meta["platform"])[key] != getattr(latest.platform, key) for key in ("name", "synthetic", "fingerprint")
        ):
            outcome.problems.append("The market that the run shows is not the one that it was served with.")
        if meta["config"] != self._reader.setups()[-1].config:
            outcome.problems.append("The configuration that the run shows is not the one that it was served with.")
        last = [*self._of("start", "end")][-1:]
        if last and last[0]["type"] == "end" and (stated := last[0]["simulations"]) != simulations:
            outcome.problems.append(f"The run ended with {stated:,} simulations, but the journal has {simulations:,}.")
        charges = Counter(tuple(getattr(call, key) for key in _CHARGE) for call in self._reader.call_summaries())
        for node, name, *_ in Counter(tuple(event[key] for key in _CHARGE) for event in self._of("call")) - charges:
            outcome.problems.append(f"The model call {node}/{name} is not charged as its event says.")
        outcome.checked = f"{simulations:,} simulations and {spent['tokens']:,} tokens against the journal and the caps"

    def holdout(self, outcome: Outcome) -> None:
        """The openings that the run shows are those in its events."""
        opened = [event["simulations"] for event in self._of("holdout")]
        if opened != [opening["simulations"] for opening in self._reader.meta().get("openings", [])]:
            outcome.problems.append("The openings of the hold-out that the run shows are not those in its events.")
        outcome.checked = f"{len(opened):,} openings against the events"

    def models(self, outcome: Outcome) -> None:
        """Only configured models were asked, they are the ones that answered, and no role went without its model."""
        calls = self._reader.call_summaries()
        for (role, model, answerer), count in Counter((c.role, c.model, c.answered_by) for c in calls).items():
            routes = {route.name: route for setup in self._setups for route in getattr(setup.config, role).routes}
            if model not in routes:
                outcome.problems.append(f"{model} was asked {count:,} times as the {role}, but was never configured.")
            elif answerer and answerer != model and _family(answerer) != _family(routes[model].model_id):
                # A server that holds one file of weights answers to any name.
                found = outcome.notes if answerer.lower().endswith(".gguf") else outcome.problems
                found.append(f"The {role} is configured as {model}, but {answerer} answered {count:,} calls.")
        replied = {(call.node, call.role) for call in calls if call.answered_by is not None}
        frozen = {event["node"]: event["number"] for event in self._of("report")}
        for event in self._of("complete"):
            node, reviewed = event["node"], event["expression"] and not event["fabricated"]
            for role, number in (("proposer", frozen[node]), ("reviewer", reviewed and event["number"])):
                if number and self._only_models(role, number) and (node, role) not in replied:
                    outcome.problems.append(f"Node {node}: the {role} is configured as a model, but none answered.")
        outcome.checked = f"{len(calls):,} calls against the configured models"

    def _only_models(self, role: str, number: int) -> bool:
        """A resumed node keeps the answers of the role that it began with, so an earlier setup may have given them."""
        return all(getattr(setup.config, role).models for setup in self._setups if setup.first_event < number)


def _disagreements(where: str, admitted: list[str], held: list[str]) -> list[str]:
    extra, lacking = Counter(held) - Counter(admitted), Counter(admitted) - Counter(held)
    return [
        *(f"{name} is in the {where} without an admission." for name in extra),
        *(f"{name} was admitted to the {where}, but is not in it." for name in lacking),
    ]


def _family(model: str) -> str:
    """A model's name without its publisher, its date and its punctuation: providers add and drop these."""
    return re.sub(r"[^a-z0-9]", "", _RELEASE.sub("", model.lower().rpartition("/")[2]).removesuffix("-0"))

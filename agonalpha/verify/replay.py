"""Find the log at a path, replay it, and make a run of it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from agonalpha.store.folder import DATABASE, EVENTS
from agonalpha.wording import command
from scheduler import release
from scheduler.events import Complete, Discard, Dispatch, Event, LogError, Start, read_events
from scheduler.replay import Replay, replay
from sim_adapters.errors import StopError, UsageError


@dataclass(frozen=True)
class Log:
    """The scheduler's events from a run or a log, with the release's `state.json` if that was found too."""

    path: Path
    events: list[Event]
    state: release.State | None = None

    def replay(self) -> Replay:
        """Decide the events again, and compare the state with them."""
        with _reading(self.path):
            outcome = replay(self.events)
        if outcome.ok and self.state and (difference := release.check_state(self.state, self.events)):
            return Replay(outcome.decisions, difference)
        return outcome


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StopError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StopError(f"{path} is not UTF-8 text, so it cannot be replayed. Save it as UTF-8.") from None
    except LogError as error:
        raise StopError(f"{path} cannot be replayed: {error}.") from None


def read_log(path: Path) -> Log:
    """A run folder, an `events.jsonl`, or the release's `stdout.log`, `state.json` or folder."""
    with _reading(path):
        if (path / EVENTS).is_file():
            return Log(path, list(read_events(_lines(path / EVENTS))))
        if (path / DATABASE).is_file():
            raise LogError(f"its {EVENTS} is missing, which `{command(path, 'serve')}` restores")
        if path.is_dir():
            found = [
                next((file for folder in (path, path / "alphas") if (file := folder / name).is_file()), None)
                for name in ("stdout.log", "state.json")
            ]
            return _release(path, *found)
        if path.suffix.lower() == ".json":
            return _release(path, None, path)
        lines = _lines(path)
        if any(line.startswith("CANDIDATE_ID:") for line in lines):
            return _release(path, path, None)
        return Log(path, list(read_events(lines)))


def _lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return file.readlines()


def _release(path: Path, stdout: Path | None, state_file: Path | None) -> Log:
    state = release.read_state(state_file.read_text(encoding="utf-8-sig")) if state_file else None
    if stdout:
        events = list(release.read_stdout(_lines(stdout), state))
    elif state:
        events = release.state_events(state)
    else:
        raise LogError(f"it holds no {EVENTS}, stdout.log or state.json")
    folder = (state_file or stdout or path).parent
    for place, event in enumerate(events):
        if isinstance(event, Complete) and event.node.isdecimal():
            for report in (folder / event.node / "alpha.md", folder / "alphas" / event.node / "alpha.md"):
                if report.is_file():
                    expression = release.final_expression(report.read_text(encoding="utf-8-sig"))
                    events[place] = replace(event, expression=expression)
    return Log(path, events, state)


async def make_run(log: Log, folder: Path) -> None:
    """Store a log that replays as a run, which can be read but not served."""
    from agonalpha.daemon.tree import StoredTree
    from agonalpha.store.folder import locked
    from agonalpha.store.reader import Reader
    from agonalpha.store.writer import writing

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"--into needs a new or empty folder, and {folder} is neither.")
    first = log.events[0]
    assert isinstance(first, Start)
    with locked(folder):
        async with writing(folder) as writer:
            with closing(Reader(folder)) as reader:
                stored = StoredTree(first.rules, writer, reader)
            for event in log.events:
                match event:
                    case Start():
                        stored.tree.rules = event.rules
                        stored.start(ordered=event.ordered)
                    case Dispatch():
                        stored.dispatch(event.parent)
                    case Complete():
                        stored.complete(
                            event.node,
                            event.score,
                            fabricated=event.fabricated,
                            added=event.added,
                            growth=event.growth,
                            expression=event.expression,
                        )
                    case Discard():
                        stored.discard(event.node)
            writer.set_meta(
                source=str(log.path), serving=False, state="finished", reason=f"Made from the log {log.path}."
            )
            await writer.commit()

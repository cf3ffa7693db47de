"""A loader's place in its run, and the plain values that it is saved as.

Version 1 held only the position and the settings. Version 2 adds the order itself, so that a run can go on without
sources that it once had.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tok_assets.errors import UserError, listing
from tok_assets.training.cursor import Cursor, CutPass
from tok_assets.training.order import Change, Epoch, Order
from tok_assets.training.pace import Pace
from tok_assets.training.sources import Sources

STATE_VERSION = 2  # It rises if the same settings ever give another order.
VERSION_1_KEYS = {"position", "vocabulary", "data", "length", "weights", "seed", "shuffle"}
FIXED_SETTINGS = "length", "seed", "shuffle", "packing", "overlong"
START_ANEW = "or leave the loader's state out to start the data anew"


@dataclass(frozen=True)
class Course:
    """The order and the pace that a run has followed since its sources, weights or batches last changed."""

    order: Order
    pace: Pace
    absent: dict[str, Cursor] = field(default_factory=dict)  # Dropped sources keep their place, in case they return.

    def to_values(self) -> dict[str, Any]:
        """The way through JSON turns tuples into lists, so that a state is the same however it was saved."""
        return json.loads(json.dumps(asdict(replace(self, order=replace(self.order, groups=())))))


def resume(
    state: Mapping[str, Any], own: Mapping[str, Any], sources: Sources, fresh: Course, allow_changes: bool
) -> tuple[Course, int]:
    """The course and position with which a loader goes on from `state`. `own` is its state before its first step."""
    state = _in_current_version(state)
    _require_same_settings(state, own)
    has_changed = list(state["data"]) != own["data"] or _weighting(state) != _weighting(own)
    if has_changed and not allow_changes:
        raise UserError(_refusal(state, own, sources))
    try:
        position = int(state["position"])
        saved = _course_from(state["course"]) if state["course"] else _course_of_version_1(state, own, fresh)
    except (KeyError, TypeError, ValueError):
        raise UserError(f"This state is damaged. Pass all that state_dict() returned, {START_ANEW}.") from None
    if not position:
        return fresh, 0

    order, absent = replace(fresh.order, change=saved.order.change), saved.absent
    if has_changed:
        absent = absent | dict(zip(_keys(state["data"]), saved.order.cursors_at(position), strict=True))
        unused_stream = 1 + max(cursor.stream for cursor in absent.values())
        cursors = [absent.pop(key, Cursor(unused_stream + n)) for n, key in enumerate(_keys(own["data"]))]
        may_repeat = not sources.mixture or sources.mixture.settings.budget is not None
        order = fresh.order.continuing(position, saved.order.epoch_at(position), cursors, may_repeat=may_repeat)
        _require_within_max_epochs(order, sources)

    step, pace = saved.pace.step_at(saved.order, position), saved.pace
    position = fresh.pace.settled(position, order.epoch_at(position).end)
    same_batches = replace(pace, first_step=0, first_position=0) == fresh.pace
    if has_changed or not same_batches or pace.position_at(order, step) != position:
        pace = replace(fresh.pace, first_step=step, first_position=position)
    return Course(order, pace, absent), position


def _in_current_version(state: Mapping[str, Any]) -> Mapping[str, Any]:
    version = state.get("version") if isinstance(state, Mapping) else None
    if isinstance(version, int) and version > STATE_VERSION:
        raise UserError(f"This state was saved by a later release. Upgrade tok-assets, {START_ANEW}.")
    if version == 1:
        state = {"packing": "stream", "overlong": None, "tokens": None, "course": None, **state}
    if version not in (1, 2) or {*VERSION_1_KEYS, *FIXED_SETTINGS, "tokens", "course"} - state.keys():
        raise UserError(f"This is not a state of a Loader. Pass what its state_dict() returned, {START_ANEW}.")
    return state


def _require_same_settings(state: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    if state["vocabulary"] != own["vocabulary"]:
        raise UserError(
            "The state was saved with another vocabulary, so the model has learnt other ids. Read the files that "
            "the run began with, or rebuild them: `load` pins the tokenizer and rank map kept in history/."
        )
    for name in FIXED_SETTINGS:
        if state[name] != own[name]:
            raise UserError(f"The state was saved with {name}={state[name]}, not {own[name]}. Pass that, {START_ANEW}.")


def _weighting(state: Mapping[str, Any]) -> tuple[list[float], int | None]:
    return list(state["weights"] or ()), state["tokens"]


def _refusal(state: Mapping[str, Any], own: Mapping[str, Any], sources: Sources) -> str:
    if list(state["data"]) != own["data"]:
        changed = [str(source.file.path) for source in sources.documents if source.identity not in state["data"]]
        cause = f"The data has changed since the state was saved ({listing(changed) or 'the list of sources'})"
    elif state["weights"] != own["weights"]:
        cause = f"The state was saved with weights={state['weights']}, not {own['weights']}"
    else:
        budgets = (f"a mixture of {n:,} tokens" if n else "no mixture" for n in (state["tokens"], own["tokens"]))
        cause = "The state was saved with {}, and this loader has {}".format(*budgets)
    return (
        f"{cause}. To go on, each unchanged source from its own position, call load_state_dict(state, "
        f"allow_changes=True). Otherwise use the sources, split and weights of the saved run, {START_ANEW}."
    )


def _require_within_max_epochs(order: Order, sources: Sources) -> None:
    """A mixture's plan counts from the start of a run, and knows nothing of what the run had before its change."""
    cap = sources.mixture and sources.mixture.settings.max_epochs
    if not (cap and order.weights and order.change):
        return
    epoch, before = order.change.epoch, order.change.cursors
    for n, (cursor, size) in enumerate(zip(order.cursors_at(epoch.end), order.sizes, strict=True)):
        rounding = len(order.sizes)
        most = max(max(cap * size, order.weights[n]) * (epoch.number + 1), before[n].n_drawn) + rounding
        if cursor.n_drawn > most:
            raise UserError(
                f"The run has had {before[n].n_drawn / size:.2f} epochs of {sources.documents[n].file.path}. The rest "
                f"of the new mixture would make that {cursor.n_drawn / size:.2f}, and max_epochs is {cap:g}. "
                "Under [mix], lower its weight or `tokens`, or raise `max_epochs`."
            )


def _course_of_version_1(state: Mapping[str, Any], own: Mapping[str, Any], fresh: Course) -> Course:
    """Such a state names its sources but not their sizes, which are taken from the loader's own sources."""
    known = dict(zip(own["data"], fresh.order.sizes, strict=True))
    sizes, weights = tuple(known.get(identity, 0) for identity in state["data"]), state["weights"]
    epoch_size = sum(size for size, weight in zip(sizes, weights or sizes, strict=True) if weight)
    lacks_sizes = bool(set(state["data"]) - known.keys())
    if lacks_sizes and any(identity in known for identity in state["data"]) and not weights:
        raise UserError(
            "This state comes from an earlier release, and does not hold the size of a source that has since changed "
            "or gone. Load it once with the sources that it was saved with and use that loader's state_dict(), "
            f"{START_ANEW}."
        )
    if lacks_sizes:  # No remaining source's place depends on them. Only the count of epochs does, which is estimated.
        epoch_size, weights = fresh.order.epoch_size, weights or [1.0] * len(sizes)
    return Course(Order(sizes, weights and tuple(weights), epoch_size, state["seed"], state["shuffle"]), fresh.pace)


def _course_from(values: Mapping[str, Any]) -> Course:
    def cursor(values: Mapping[str, Any]) -> Cursor:
        return replace(Cursor(**values), cut=values["cut"] and CutPass(**values["cut"]))

    order, change = Order(**values["order"]), values["order"]["change"]
    if change:
        change = Change(change["position"], Epoch(*change["epoch"]), tuple(map(cursor, change["cursors"])))
    absent = {key: cursor(saved) for key, saved in values["absent"].items()}
    return Course(replace(order, change=change), Pace(**values["pace"]), absent)


def _keys(identities: Sequence[str]) -> list[str]:
    """A key for each source. A source that is listed twice has two."""
    return [f"{identity}.{identities[:at].count(identity)}" for at, identity in enumerate(identities)]

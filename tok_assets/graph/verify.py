"""Check the outputs in full. Each stage says how; a damaged output is marked, so that the next build remakes it."""

from typing import Any

from tok_assets.errors import UserError
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED, Stage


def verify(run: Run, name: str) -> list[str]:
    """Raise at the first fault of one corpus's outputs, or of the shared ones. Returns the stages that were checked."""
    run.hold()
    if name != SHARED and (run.stored("corpus", name) is None or run.never_fitted("tokenizer")):
        raise UserError(f"The corpus `{name}` is not built. Run `tok-assets build`.")
    for fit in (stage for stage in run.stages.values() if stage.is_fit):
        run.kept(fit.name)  # A fit need not be current, since a refresh keeps it.
    stages = [stage for stage in run.stages.values() if stage.is_partitioned == bool(name) and not stage.is_fit]
    for stage in stages:
        if stage.inputs:  # The corpus is compared by content, since a fresh checkout gives its files new stamps.
            _require_current(run, stage, name)
    for stage in stages:
        run.once(("verify", stage.name, name), lambda: stage.verify(run, name))  # noqa: B023
    return [stage.name for stage in stages]


def _require_current(run: Run, stage: Stage[Any], name: str) -> None:
    path = stage.path(run.store, name)
    if (stored := run.stored(stage.name, name)) is None:
        raise UserError(f"{path} is missing or damaged. Run `tok-assets build` to remake it.")
    if not stage.is_current(run, name, stored):
        raise UserError(f"{path} is out of date. Run `tok-assets refresh`.")

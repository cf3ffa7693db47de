"""What every asset's step does around its own work: the lock, progress, checks, reports and plain errors."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg

from tok_assets import checks, pipeline
from tok_assets.arrays.plan import Plan
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError, listing
from tok_assets.orchestration.jobs import FITS
from tok_assets.orchestration.metadata import metadata_of
from tok_assets.run import Run
from tok_assets.runtime.fingerprints import fingerprint
from tok_assets.runtime.progress import as_lines

Event = dg.Output[Any] | dg.AssetCheckResult | dg.AssetMaterialization


def stored(values: Mapping[str, Corpus | Plan]) -> Event:
    """The output of a step. A run over several partitions has one data version for all of them."""
    versions = [value.fingerprint for value in values.values()]
    return dg.Output(values, data_version=dg.DataVersion(versions[0] if len(versions) == 1 else fingerprint(versions)))


def check_specs(asset: str) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(check.name, asset=asset, blocking=check.is_blocking, description=check.find_fault.__doc__)
        for check in checks.CHECKS
        if check.asset == asset
    ]


def step(function: Callable[..., Iterator[Event]]) -> Callable[..., Iterator[Event]]:
    @functools.wraps(function)
    def wrapped(context: dg.AssetExecutionContext, tok_assets: Run, **inputs: Any) -> Iterator[Event]:
        run, asset = tok_assets, context.asset_key.path[-1]
        with _logged(run, context), as_failure():
            run.hold()
            try:
                yield from function(context, run, **inputs)  # By its end, the IO manager has stored the output.
            except UserError:
                yield from _refresh_the_others(context, run)
                raise
            if asset in FITS:
                yield from _report(run, but=_keys_of(context))
            yield from _check_results(context, run, asset)

    return wrapped


@contextmanager
def as_failure() -> Iterator[None]:
    """Puts the message at the top of the UI's error, where Dagster's own wrapping would be."""
    try:
        yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from error


@contextmanager
def _logged(run: Run, context: dg.AssetExecutionContext) -> Iterator[None]:
    """Progress goes into the log of whichever step is running."""
    on_change, on_notice = as_lines(context.log.info, every_seconds=10), context.log.warning
    run.progress.on_change.append(on_change)
    run.progress.on_notice.append(on_notice)
    try:
        yield
    finally:
        run.progress.on_change.remove(on_change)
        run.progress.on_notice.remove(on_notice)


def _keys_of(context: dg.AssetExecutionContext) -> list[str]:
    is_partitioned = context.has_partition_key or context.op_execution_context.has_partition_key_range
    return sorted(context.partition_keys) if is_partitioned else []


def _refresh_the_others(context: dg.AssetExecutionContext, run: Run) -> Iterator[Event]:
    """One failure fails a run over several partitions. In a refresh, the other corpora still get their turn."""
    if run.keeps_ids and len(names := _keys_of(context)) > 1:
        with suppress(UserError):
            pipeline.refresh(run, names)
        yield from _report(run, but=[])


def _report(run: Run, but: list[str]) -> Iterator[Event]:
    """The partitions that were caught up on the side. Yielded, since `log_event` is lost if the step then fails."""
    reported: set[tuple[str, str]] = run.once("reported", set)
    for asset, name in list(run.outcomes):
        if name and name not in but and (asset, name) not in reported:
            reported.add((asset, name))
            metadata = metadata_of(run, asset, name)
            tags = {"dagster/data_version": metadata["fingerprint"]}
            yield dg.AssetMaterialization(asset, "Caught up on the side.", metadata, name, tags)


def _check_results(context: dg.AssetExecutionContext, run: Run, asset: str) -> Iterator[dg.AssetCheckResult]:
    names: list[str | None] = [None] if asset in FITS else [*_keys_of(context)]
    selected = {key.name for key in context.selected_asset_check_keys}
    for check in checks.CHECKS:
        if check.asset == asset and check.name in selected:
            faults = {name: fault for name in names if (fault := checks.fault_of(checks.Subject(run, name), check))}
            text = listing(f"{name or asset}: {fault}" for name, fault in faults.items())
            severity = dg.AssetCheckSeverity.ERROR if check.is_blocking else dg.AssetCheckSeverity.WARN
            metadata = {"fault": dg.MetadataValue.text(text)} if faults else None
            yield dg.AssetCheckResult(check_name=check.name, passed=not faults, severity=severity, metadata=metadata)
            if faults and not check.is_blocking:
                run.progress.notice(f"warning: {text}")
    for name in names:  # A run that leaves the checks out is held to the blocking ones all the same.
        checks.require(run, asset, name)

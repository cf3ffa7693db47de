"""The stages that each corpus goes through: corpus → tokens → counts, and later → adaptive.

Dagster's assets and `catch_up` call the same functions. Each does its work once in a run, and not
at all where the stored output's fingerprint stands. Most take a bundle: one corpus, or several small ones.
"""

import time
from collections.abc import Iterable, Sequence

from tok_assets import checks
from tok_assets.arrays import adaptive as remap
from tok_assets.arrays import counts as count
from tok_assets.arrays import tokens as pack
from tok_assets.arrays.plan import Plan, write_plans
from tok_assets.corpus.build import Request, read_corpora, report_of
from tok_assets.corpus.model import Corpus
from tok_assets.errors import UserError
from tok_assets.hdf5.file import ArrayFile
from tok_assets.run import Bundle, Outcome, Run
from tok_assets.runtime.progress import human_bytes
from tok_assets.sources.discovery import Source
from tok_assets.tokenizer.model import Tokenizer


def read(run: Run, names: Sequence[str]) -> list[Corpus]:
    """A bundle's corpora as their sources stand today."""

    def work(names: list[str]) -> list[Corpus]:
        run.hold()
        store, started = run.store, time.monotonic()
        requests = [Request(run.source(name), store.corpus_folder(name), store.corpus(name)) for name in names]
        for source, _, earlier in requests:
            if run.keeps_ids and earlier:
                _refuse_lost_source(source, earlier)
        corpora = read_corpora(requests, run.pool, run.progress)
        seconds = (time.monotonic() - started) / len(names)
        for corpus, request in zip(corpora, requests, strict=True):
            if corpus is not request.earlier:
                run.outcomes["corpus", corpus.name] = Outcome(seconds, _reused_share(corpus, request.earlier))
        return corpora

    return run.once_each({("read", name): name for name in names}, work)


def plan_tokens(run: Run, corpus: Corpus, tokenizer: Tokenizer) -> Plan:
    earlier = run.store.arrays("tokens", corpus.name)
    return pack.plan_tokens(corpus, tokenizer, earlier, run.pool, run.progress, run.tokens_options(corpus.name))


def plan_counts(run: Run, name: str, tokens: ArrayFile) -> Plan:
    return count.plan_counts(name, tokens, run.pool, run.progress)


def plan_adaptive(run: Run, name: str, tokens: ArrayFile, rank_map: ArrayFile) -> Plan:
    return remap.plan_adaptive(name, tokens, rank_map, run.pool, run.progress)


def save_corpus(run: Run, corpus: Corpus) -> Corpus:
    def work() -> Corpus:
        if ("corpus", corpus.name) in run.outcomes:
            run.store.write_corpus(corpus, report_of(run.source(corpus.name), corpus))
        return corpus

    return run.once(("save", "corpus", corpus.name), work)


def save_arrays(run: Run, plans: list[Plan]) -> list[ArrayFile]:
    """The plans are for one asset."""

    def work(plans: list[Plan]) -> list[ArrayFile]:
        run.hold()
        stored = {plan.name: file for plan in plans if (file := run.store.arrays(plan.asset, plan.name))}
        due = [plan for plan in plans if plan.name not in stored or stored[plan.name].fingerprint != plan.fingerprint]
        stored.update(zip((plan.name for plan in due), _replace_arrays(run, due, stored), strict=True))
        return [stored[plan.name] for plan in plans]

    return run.once_each({("save", plan.asset, plan.name, plan.fingerprint): plan for plan in plans}, work)


def save_checked(run: Run, plans: list[Plan]) -> list[ArrayFile]:
    """Outside Dagster too, a blocking check keeps an output from what follows."""
    files = save_arrays(run, plans)
    for plan in plans:
        run.finish_saves(plan.name)
        checks.require(run, plan.asset, plan.name)
    return files


def current_corpora(run: Run, names: Bundle) -> list[Corpus]:
    corpora = read(run, names)
    run.save_meanwhile(names, lambda: [save_corpus(run, corpus) for corpus in corpora])
    return corpora


def current_tokens(run: Run, names: Bundle, tokenizer: Tokenizer) -> list[ArrayFile]:
    def prepare() -> None:
        """While the corpus is read, a core may be idle; afterwards all would wait for these."""
        checks.local_reference(run, tokenizer, run.tokens_options(names[0]))

    run.once("prepare", lambda: run.in_background(prepare))
    return save_checked(run, [plan_tokens(run, corpus, tokenizer) for corpus in current_corpora(run, names)])


def catch_up(
    run: Run, names: Iterable[str], tokenizer: Tokenizer, rank_map: ArrayFile | None = None
) -> dict[str, ArrayFile]:
    """Bring corpora up to date through `counts`, and with a rank map through `adaptive`. Returns their counts."""

    def work(some: Bundle) -> list[ArrayFile]:
        tokens = dict(zip(some, current_tokens(run, some, tokenizer), strict=True))
        counts = save_checked(run, [plan_counts(run, name, tokens[name]) for name in some])
        if rank_map:
            save_checked(run, [plan_adaptive(run, name, tokens[name], rank_map) for name in some])
        return counts

    return run.in_bundles(work, names)


def _replace_arrays(run: Run, plans: list[Plan], earlier: dict[str | None, ArrayFile]) -> list[ArrayFile]:
    started = time.monotonic()
    written = write_plans(plans, [run.store.folder_for(plan) for plan in plans], run.pool, run.progress)
    try:
        for plan, new in zip(plans, written, strict=True):
            run.finish_saves(plan.name)
            _keep_earlier_ranks(run, plan, earlier.get(plan.name), new.file)
        files = run.store.publish_arrays(plans, [new.file for new in written])
    except BaseException:
        for plan, new in zip(plans, written, strict=True):
            if not plan.is_resumable:
                new.file.path.unlink(missing_ok=True)
        raise
    for plan, new in zip(plans, written, strict=True):
        run.outcomes[plan.asset, plan.name] = Outcome((time.monotonic() - started) / len(plans), new.reused_share)
    return files


def _reused_share(corpus: Corpus, earlier: Corpus | None) -> float:
    kept = {each.name for each in earlier.segments()} if earlier else set()
    reused = sum(span.text_bytes for each in corpus.segments() if each.name in kept for span in each.spans)
    return min(reused / max(corpus.n_bytes, 1), 1)


def _refuse_lost_source(source: Source, earlier: Corpus) -> None:
    """A half-mounted disk looks like a corpus that shrank."""
    before = earlier.manifest.source_bytes
    if 2 * source.n_bytes < before:
        loss = source.error or f"Its source has shrunk from {human_bytes(before)} to {human_bytes(source.n_bytes)}."
        raise UserError(
            f"The corpus `{source.name}` is kept as it was. {loss} If the change is meant, run `tok-assets build`."
        )


def _keep_earlier_ranks(run: Run, plan: Plan, earlier: ArrayFile | None, new: ArrayFile) -> None:
    if plan.asset != "rank_map" or not (path := run.store.path(plan.asset)).exists():
        return
    if not earlier or earlier.attributes["vocabulary"] != new.attributes["vocabulary"]:
        kept = run.store.keep_in_history(path)
        changed = f'The adaptive ids have changed. To go back, set [adaptive] load = "{kept}".'
        run.progress.notice(changed if earlier else f"The damaged rank map is now {kept}; adaptive ids may change.")

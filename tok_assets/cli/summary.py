"""What the commands say at their end: what was built, and what was left out."""

from tok_assets.cli.terminal import counted, say, short, table
from tok_assets.errors import listing
from tok_assets.graph.run import Run
from tok_assets.graph.stage import SHARED
from tok_assets.graph.status import removed_corpora
from tok_assets.sources.discovery import corpora_folder_entries
from tok_assets.sources.problems import Problem


def summarize(run: Run, names: list[str]) -> None:
    say(run.stored("tokenizer").tokenizer.facts.describe())
    shown = [stage for stage in ("tokens", "adaptive") if stage in run.stages]
    rows = [["corpus", "role", "documents", "tokens", "bytes/token", *(f"{stage} file" for stage in shown)]]
    for name in names:
        corpus, n_tokens = run.stored("curated", name).corpus, run.stored("tokens", name).places["tokens"].length
        figures = [f"{corpus.n_docs:,}", f"{n_tokens:,}", f"{corpus.n_bytes / n_tokens:.2f}" if n_tokens else "-"]
        paths = [short(run.stages[stage].path(run.store, name)) for stage in shown]
        rows.append([name, corpus.manifest.role, *figures, *paths])
    say()
    table(rows, right=(2, 3, 4))
    notes = [
        line
        for name in (*names, SHARED)
        for stage in run.stages.values()
        if stage.is_partitioned == bool(name) and (stored := run.stored(stage.name, name))
        for line in stage.summary(run, name, stored)
    ]
    for note in ["", *notes] if notes and notes[0] else notes:
        say(short(note))
    report_left_out(run)


def report_left_out(run: Run) -> None:
    """What belongs to no corpus, and so is in no corpus's report."""
    report_passed_over(run)
    if removed := removed_corpora(run):
        say(
            f"{counted(len(removed), 'source')} removed: {listing(removed)}. The outputs are kept, but the next "
            "`tok-assets build` leaves them out; `tok-assets clean` deletes them."
        )


def report_passed_over(run: Run) -> None:
    for group in by_reason(corpora_folder_entries(run.settings.sources)[1]):
        say(f"Passed over in {short(run.settings.sources.corpora_folder)}: {group}")


def by_reason(passed_over: list[Problem]) -> list[str]:
    """For each reason, the number of files and the first names."""
    files: dict[str, list[str]] = {}
    for problem in passed_over:
        files.setdefault(problem.cause, []).append(problem.file)
    return [f"{len(paths):,} ({reason}): {listing(paths, 3)}" for reason, paths in files.items()]

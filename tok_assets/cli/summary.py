"""What the commands say at their end: what was built, and what was left out."""

from tok_assets.arrays.options import lost_bytes
from tok_assets.cli.terminal import counted, say, short, table
from tok_assets.errors import listing
from tok_assets.run import Run
from tok_assets.sources.discovery import corpora_folder_entries
from tok_assets.sources.problems import Problem
from tok_assets.status import removed_corpora

_LEFT_OUT = {
    "skipped": "unreadable, skipped",
    "empty": "empty",
    "repeats": "repeats dropped",
    "passed over": "passed over",
    "header rows": "header or title rows",
    "markers": "markers taken as borders",
}


def summarize(run: Run, names: list[str]) -> None:
    store = run.store
    if fit := store.fit():
        say(fit.tokenizer.facts.describe())
    assets = ["tokens", "adaptive"] if run.settings.adaptive.enabled else ["tokens"]
    rows, notes = [["corpus", "documents", "tokens", "bytes/token", *(f"{asset} file" for asset in assets)]], []
    for name in names:
        corpus, tokens = store.corpus(name), store.arrays("tokens", name)
        if corpus and tokens:
            n_tokens = tokens.places["tokens"].length
            figures = [f"{corpus.n_docs:,}", f"{n_tokens:,}", f"{corpus.n_bytes / n_tokens:.2f}" if n_tokens else "-"]
            rows.append([name, *figures, *(short(store.path(asset, name)) for asset in assets)])
            facts_of = [f"{corpus.tally[key]:,} {words}" for key, words in _LEFT_OUT.items() if corpus.tally[key]]
            facts_of += [f"{lost_bytes(tokens):,} bytes of text dropped by the tokenizer"] * bool(lost_bytes(tokens))
            facts_of += [f"held out as {corpus.manifest.role} data"] * (corpus.manifest.role != "train")
            report = f"; see {short(store.report_path(name))}" if store.report_path(name).exists() else ""
            notes += [f"{name}: {', '.join(facts_of)}{report}"] * bool(facts_of)
    say()
    table(rows, right=(1, 2, 3))
    notes += [f"Exported as {format}: {short(store.export_folder(format))}" for format in run.settings.export.formats]
    for note in ["", *notes] if notes else []:
        say(note)
    report_left_out(run)


def report_left_out(run: Run) -> None:
    """What belongs to no corpus, and so is in no corpus's report."""
    report_passed_over(run)
    if removed := removed_corpora(run):
        say(
            f"{counted(len(removed), 'source')} removed: {listing(removed)}. The outputs are kept, but the next "
            "`tok-assets build` leaves them out; `tok-assets clean` deletes them. A corpus that came from --source "
            "needs that flag each time, or a [corpus.NAME] table."
        )


def report_passed_over(run: Run) -> None:
    folder = short(run.settings.resolve(run.settings.paths.corpora))
    for group in by_reason(corpora_folder_entries(run.settings.sources)[1]):
        say(f"Passed over in {folder}: {group}")


def by_reason(passed_over: list[Problem]) -> list[str]:
    """For each reason, the number of files and the first names."""
    files: dict[str, list[str]] = {}
    for problem in passed_over:
        files.setdefault(problem.cause, []).append(problem.file)
    return [f"{len(paths):,} ({reason}): {listing(paths, 3)}" for reason, paths in files.items()]

"""Bring a corpus up to date: read what has changed, keep the rest, and put the parts in order."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tok_assets.corpus import segments
from tok_assets.corpus.model import Corpus, Manifest, Part, fingerprint_of
from tok_assets.corpus.reports import made_printable, read_report
from tok_assets.corpus.segments import Groups, Segment, Span
from tok_assets.corpus.tasks import read_groups, stop_at
from tok_assets.errors import UserError
from tok_assets.runtime.pool import Pool
from tok_assets.runtime.progress import Progress
from tok_assets.sources import names, roles
from tok_assets.sources.discovery import Source, no_documents
from tok_assets.sources.problems import Problem
from tok_assets.sources.selection import unpacked_copy_error


def read_corpus(
    source: Source, folder: Path, earlier: Corpus | None, pool: Pool, progress: Progress, fields: tuple[str, ...] = ()
) -> Corpus:
    """Write the segments that `folder` lacks. The earlier corpus stays whole until the result's manifest is saved.

    `fields` are stored beside each text. Those that the earlier corpus has stay, unless a new one is needed.
    """
    if source.error:
        raise UserError(source.error)
    if source.settings.on_error == "fail" and (fault := next((each for each in source.left_out if each.fix), None)):
        raise stop_at(fault, source)
    earlier = earlier if earlier and set(fields) <= set(earlier.manifest.fields) else None
    groups, fields = _stored_groups(folder, earlier), earlier.manifest.fields if earlier else fields
    if missing := [key for key in source.groups if key not in groups]:
        groups |= read_groups(source, missing, folder, pool, progress, fields)
    corpus = assemble(source, folder, {key: groups[key] for key in source.groups}, fields)
    _refuse_faults(source, corpus)
    return corpus


def assemble(source: Source, folder: Path, groups: Groups, fields: tuple[str, ...] = ()) -> Corpus:
    """The corpus that these segments make."""
    tally: Counter[str] = Counter("skipped" if problem.fix else "passed over" for problem in source.left_out)
    spans = []
    for segment, first_line in _numbered(groups):
        tally.update(segment.tally)
        spans += [msgspec.structs.replace(span, first_line=first_line) for span in segment.spans]
    _refuse_unclear_archives(source, groups, tally)
    if 0 < tally["conversations"] < (n_docs := sum(span.n_docs for span in spans)):
        raise UserError(
            f"The corpus `{source.name}` has {tally['conversations']:,} conversations and "
            f"{n_docs - tally['conversations']:,} texts. Give each kind a corpus of its own, or `exclude` one kind. "
            "If some records have both a text and messages, set chat_field."
        )
    parts = [Part.of(folder, run) for run in _runs(spans)]
    manifest = Manifest(
        source.signature,
        source.rules,
        fingerprint_of(parts),
        source.role,
        source.family,
        source.n_bytes,
        +tally,
        groups,
        parts,
        source.location,
        fields,
    )
    return Corpus(source.name, folder, manifest)


def report_of(source: Source, corpus: Corpus) -> Iterator[Problem]:
    """Everything that was passed over or skipped, with the reason."""
    yield from map(made_printable, source.left_out)
    for segment, first_line in _numbered(corpus.manifest.groups):
        yield from read_report(corpus.folder / segment.name, first_line)


def _refuse_faults(source: Source, corpus: Corpus) -> None:
    """Stop at what an earlier run skipped, if the settings no longer allow that, and at a corpus without documents."""
    faults = (problem for problem in report_of(source, corpus) if problem.fix)
    fault = next(faults, Problem("", 0, "some records were skipped")) if corpus.tally["skipped"] else None
    if fault and source.settings.on_error == "fail":
        raise stop_at(fault, source)
    if not corpus.n_docs and corpus.tally["nothing to learn"]:
        why = 'no conversation has an answer to learn. To learn all of their tokens, set train_on = "all"'
        raise UserError(f"The corpus `{source.name}` has no documents: {why}.")
    if not corpus.n_docs:
        skipped = f"what is not empty was skipped, first {source.root}/{fault}"
        raise UserError(no_documents(source.name, skipped if fault else f"{source.location} holds no text"))


def _stored_groups(folder: Path, earlier: Corpus | None) -> Groups:
    """The earlier groups whose segments are all there."""
    folder.mkdir(parents=True, exist_ok=True)
    present = set(os.listdir(folder))
    for name in present:
        if name.endswith(".partial"):  # A killed run left it, and no later attempt uses its name.
            (folder / name).unlink(missing_ok=True)
    known = earlier.manifest.groups if earlier else {}
    return {key: group for key, group in known.items() if all(segment.name in present for segment in group)}


def _numbered(groups: Groups) -> Iterator[tuple[Segment, int]]:
    """Each segment, with the number of lines in the slices before it."""
    for group in groups.values():
        first_line = 0
        for segment in group:
            yield segment, first_line
            first_line += segment.n_lines


def _runs(spans: list[Span]) -> Iterator[list[Span]]:
    """Join the spans that only a segment's end divided. Each run of spans becomes a part."""
    run: list[Span] = []
    for span in spans:
        if run and (
            run[-1].ends_part or sum(each.text_bytes for each in run) + span.text_bytes > segments.max_part_bytes()
        ):
            yield run
            run = []
        run.append(span)
    if run:
        yield run


def _refuse_unclear_archives(source: Source, groups: Groups, tally: Counter[str]) -> None:
    """Stop at what only an archive's members show: held-out data inside it, or its unpacked copy beside it."""
    if not tally["members"]:
        return
    if source.role == "train" and not source.is_role_told:
        roles.refuse_roles_in_archives(tally, source.root)
    paths = {file.path for file in source.files}
    for segment, _ in _numbered(groups):
        for archive, member in segment.first_members.items():
            if (copy := posixpath.join(posixpath.dirname(archive), member)) in paths and not names.is_side_file(copy):
                raise unpacked_copy_error(source.root, archive, copy)

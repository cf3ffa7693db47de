"""`tok-assets search`"""

import re
from argparse import Namespace

from tok_assets.cli.common import open_run
from tok_assets.cli.terminal import counted, has_colour, say, table
from tok_assets.corpus.search import Match, Query, search
from tok_assets.errors import listing, printable, require
from tok_assets.graph.built import all_built, built
from tok_assets.settings import Settings
from tok_assets.sources import names


def run(arguments: Namespace) -> None:
    phrase, most = arguments.phrase, arguments.limit
    require(phrase != "", "The phrase is empty. Give some text to look for")
    require(not re.search("[\ud800-\udfff]", phrase), "The phrase is not valid text. Set the terminal to UTF-8")
    require(most >= 0, "--limit must be 0 or more")
    with open_run(arguments.config, forks=True) as run:
        wanted = sorted(set(arguments.corpora)) or run.store.names()
        corpora = {name: built(run, name) for name in wanted} if arguments.corpora else all_built(run, wanted)
        require(bool(corpora), f"Nothing is built in {run.store.root}. Run `tok-assets build`")
        query = Query.of(phrase, most, ignore_case=arguments.ignore_case)
        results = run.side_by_side("search", lambda name: search(corpora[name].corpus, query, run.pool), corpora)
        found = dict(sorted((name, future.result()) for name, future in results))
    first = [(name, match) for name, each in found.items() for match in each.first][:most]
    for name, match in first:
        say(f"{name}, document {match.number}: {match.file}:{_line_of(match, name, run.settings)}")
        before, text, after = (printable(re.sub(r"\s+", " ", each)) for each in match.text)
        print("    " + before.lstrip() + (f"\x1b[1;31m{text}\x1b[0m" if has_colour() else text) + after.rstrip())
    if rows := [
        [name, corpora[name].corpus.manifest.role, f"{each.n_matches:,}", f"{each.n_docs:,}"]
        for name, each in found.items()
        if each.n_matches
    ]:
        print(end="\n" * bool(first))
        table([["corpus", "role", "matches", "documents"], *rows], right=(2, 3))
        say()
    n_matches, n_docs = sum(each.n_matches for each in found.values()), sum(each.n_docs for each in found.values())
    n_searched = sum(each.corpus.n_docs for each in corpora.values())
    say(f"{n_matches:,} match{'' if n_matches == 1 else 'es'} in {n_docs:,} of {counted(n_searched, 'document')}.")
    if passed_over := [name for name in wanted if name not in corpora]:
        say(f"Not searched, since their tokens are missing or out of date: {listing(passed_over)}.")


def _line_of(match: Match, name: str, settings: Settings) -> int:
    """In a text file this is the match's own line. In any other, it is the line or row of its record."""
    read = settings.corpus.get(name) or settings.corpus.get(name.rpartition(".")[0]) or settings.read
    return match.line + match.n_lines_before * (names.format_of(names.unwrap(match.file)[0], read) == "text")

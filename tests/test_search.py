"""`tok-assets search`"""

import gzip
import json
import random
import re

import pytest
from support import BYTES, jsonl, prose

from tok_assets.corpus import segments
from tok_assets.corpus.search import Query, search
from tok_assets.runtime.pool import INLINE_BYTES


@pytest.mark.parametrize("ignore_case", [False, True])
def test_it_equals_a_plain_scan_of_the_kept_documents(project, shrink, monkeypatch, ignore_case):
    shrink(128)
    monkeypatch.setattr(segments, "BLOCK_BYTES", 97)
    generator, letters = random.Random(0), "aaaaAb \néÉσςΣ語\uffff"
    texts = ["".join(generator.choices(letters, k=generator.choice([1, 3, 30, 30, 900]))) for _ in range(120)]
    run = project.configure(where="length(text) != 3").write({"a.jsonl": jsonl(*texts)}).build()
    kept, corpus = project.documents("a"), run.stored("curated", "a").corpus
    phrases = ["".join(generator.choices(letters, k=1 + number % 4)) for number in range(40)]
    for phrase in [*phrases, "\uffffa", "a\uffff", max(kept, key=len)[100:400], "absent"]:
        pattern = re.compile(f"(?={re.escape(phrase)})", re.IGNORECASE * ignore_case)
        places = {at: found for at, text in enumerate(kept) if (found := [m.start() for m in pattern.finditer(text)])}
        with project.open_run() as run:
            found = search(corpus, Query.of(phrase, 7, ignore_case=ignore_case), run.pool)
        assert (found.n_matches, found.n_docs) == (sum(map(len, places.values())), len(places)), phrase
        assert [match.number for match in found.first] == [*places][:7]
        for match in found.first:
            text, start = kept[match.number], places[match.number][0]
            assert texts[match.line - 1] == text and match.n_lines_before == text.count("\n", 0, start)
            assert text[start - len(match.text[0]) :].startswith("".join(match.text))
            assert len(match.text[1]) == len(phrase)


def test_the_command_names_corpus_document_file_and_line(project, cli):
    book = "first\r\n<|endoftext|>\nsecond\n\nwith a \x1b[2Jneedle, a Needle\n"
    files = {"books/b.txt.gz": gzip.compress(book.encode()), "web/1.jsonl": jsonl("hay", "two\nlines needle needle")}
    project.write(files | {"web/valid.jsonl": jsonl("needle")}).build()
    assert cli("search", "needle", "--limit", "2").splitlines() == [
        "books, document 1: b.txt.gz:5",
        "    second with a \\x1b[2Jneedle, a Needle",
        "web, document 1: 1.jsonl:2",
        "    two lines needle needle",
        "",
        "corpus          role        matches  documents",
        "books           train             1          1",
        "web             train             2          1",
        "web.validation  validation        1          1",
        "",
        "4 matches in 3 of 5 documents.",
    ]
    assert "two\nlines needle" in cli("show", "web", "1")
    assert cli("search", "NEEDLE", "-i", "books").endswith("2 matches in 1 of 2 documents.\n")
    assert cli("search", "--", "-x") == "0 matches in 0 of 5 documents.\n"

    (project.out / "tokens/web.h5").unlink()
    assert "Not searched, since their tokens are missing or out of date: web." in cli("search", "needle")
    assert "Run `tok-assets refresh`" in cli("search", "needle", "web", code=1)
    assert "Did you mean `books`?" in cli("search", "needle", "boks", code=1)
    assert "The phrase is empty" in cli("search", "", code=1)


def test_in_conversations_it_finds_what_the_messages_say(project, cli):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
    (project.root / "chat.jinja").write_text(template)
    records = [{"prompt": prompt, "completion": 'It says "hi"\nto me.'} for prompt in ("Hello", "The user's role")]
    project.configure(f'{BYTES}chat_template = "chat.jinja"\n', train_on="all")
    project.write({"chat.jsonl": "\n".join(map(json.dumps, records))}).build()
    assert cli("search", '"hi"\nto').endswith("2 matches in 2 of 2 documents.\n")
    said = cli("search", "role")
    assert said.startswith("chat, document 1: chat.jsonl:2\n    The user's role It") and "1 match in 1 of" in said


def test_workers_find_the_same_and_damage_is_no_silent_miss(project):
    texts = prose(INLINE_BYTES // 5000, n_words=1000)
    project.configure(f"{BYTES}[adaptive]\nenabled = false\n").write({"a.jsonl": jsonl(*texts)}).build()
    counts = [text.count("the wretch") for text in texts]
    expected = f"{sum(counts):,} matches in {sum(map(bool, counts)):,} of {len(texts):,} documents.\n"
    assert sum(counts) and project.command("search", "the wretch").stdout.endswith(expected)
    with next(project.out.glob("corpus/a/*.segment")).open("r+b") as segment:
        segment.seek(100)
        segment.write(b"\0")
    assert "was damaged" in project.command("search", "the wretch", code=1).stderr

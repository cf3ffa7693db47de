"""`where`, `filter`, `sample` and `keep_fields`."""

import csv
import http.server
import io
import json
import tempfile
import threading

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_rules import curate, dropped, page
from support import BYTES, Project, jsonl

import tok_assets
from tok_assets.curate import sql
from tok_assets.errors import UserError


def as_csv(records):
    writer = csv.DictWriter(buffer := io.StringIO(), list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()


def as_table(write):
    def written(records):
        write(pa.Table.from_pylist(records), buffer := io.BytesIO())
        return buffer.getvalue()

    return written


def write_arrow(table, file):
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "jsonl": lambda records: "".join(json.dumps(record) + "\n" for record in records),
    "ndjson": lambda records: "\n\n".join(map(json.dumps, records)),  # Blank lines take the slower path.
    "json": json.dumps,
    "csv": as_csv,
    "parquet": as_table(pq.write_table),
    "arrow": as_table(write_arrow),
}
RECORD = st.fixed_dictionaries(
    {
        "text": st.sampled_from(["é", "four", "", " ", page(1), page(2, 300)]),
        "score": st.sampled_from([None, 2, 3, 10, 2.5]),
        "language": st.sampled_from(["en", "中", "1984", None]),
    }
)
RECORDS = [{"text": f"text {at}", "score": at, "meta": {"tags": ["a"] * at, "site": f"s{at}"}} for at in range(4)]


@pytest.mark.parametrize("ending", WRITERS)
@given(records=st.lists(RECORD, max_size=12))
@settings(max_examples=5)
def test_where_and_keep_fields_equal_a_plain_program(shrink, ending, records):
    shrink()
    records = [{"id": at} | each for at, each in enumerate([*records, {"text": "last", "score": 3, "language": "en"}])]
    kept = [
        each
        for each in records
        if (each["score"] or 0) >= 3 and each["language"] in ("en", "1984") and len(each["text"]) > 1
    ]
    with tempfile.TemporaryDirectory() as folder:
        where = "score >= 3 AND language IN ('en', '1984') AND length(text) > 1"
        project = Project(folder).configure(where=where, keep_fields=["id", "language"])
        project.write({f"a.{ending}": WRITERS[ending](records)}).build()
        assert project.documents("a") == [each["text"] for each in kept]
        assert len(dropped(project, "a")) == sum(bool(each["text"].strip()) for each in records) - len(kept)
        file = tok_assets.open(project.out / "adaptive/a.h5")
        origins = [file.origin(at) for at in range(len(file))]
        assert [(each["id"], each["language"]) for each in origins] == [(each["id"], each["language"]) for each in kept]


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_nested_fields_and_lists(project, ending):
    where = "meta.site != 's3' AND len(list_filter(meta.tags, lambda tag: tag = 'a')) > 1 -- a comment"
    project.configure(where=where, keep_fields=["meta.tags"]).write({f"a.{ending}": WRITERS[ending](RECORDS)}).build()
    origin = tok_assets.open(project.out / "tokens/a.h5").origin(-1)
    assert (project.documents("a"), origin) == (
        ["text 2"],
        {"file": f"a.{ending}", "line": 3, "meta.tags": '["a","a"]'},
    )


def test_a_chained_call_finds_its_field(project):
    where = "text.upper() != 'TEXT 3' AND meta.tags.list_filter(lambda T: t = 'a').len() > 1"
    project.configure(where=where).write({"a.jsonl": WRITERS["jsonl"](RECORDS)}).build()
    assert project.documents("a") == ["text 2"]


def test_a_list_that_arrow_cannot_hold_is_named(project):
    with pytest.raises(UserError, match="ids holds nested"):
        project.configure(where="ids[1] > 0").write({"a.jsonl": json.dumps({"text": "a", "ids": [2**70]})}).build()


def test_text_files_go_by_text_and_path_and_a_records_own_path_wins(project):
    files = {"a/old/1.txt": "one", "a/2.txt": "two", "a/3.txt": "spam"}
    files["b.jsonl"] = WRITERS["jsonl"]([{"text": "x", "path": "old/x.py"}, {"text": "y", "path": "y.py"}])
    project.configure(where="path NOT LIKE 'old/%' AND text != 'spam'").write(files).build()
    assert (project.documents("a"), project.documents("b")) == (["two"], ["y"])
    (project.corpora / "a/2.txt").rename(project.corpora / "a/old/0.txt")
    assert "where drops 3" in str(project.refresh().failures["a"])


def test_only_a_new_field_rereads_and_an_edit_to_a_field_is_a_change(project):
    def refreshed(**keys):
        return project.configure(**keys).refresh().outcomes["corpus", "a"].reused_share

    project.configure(where="score > 0").write({"a.jsonl": WRITERS["jsonl"](RECORDS)}).build()
    assert (refreshed(where="score > 2"), project.documents("a")) == (1, ["text 3"])
    assert (refreshed(), refreshed(where="score > 1", keep_fields=["meta.site"])) == (1, 0)
    edited = [each | {"score": 3 - each["score"], "meta": {"site": "new"}} for each in RECORDS]
    earlier = tok_assets.open(project.out / "tokens/a.h5")
    project.write({"a.jsonl": WRITERS["jsonl"](edited)}).refresh()
    assert project.documents("a") == ["text 0", "text 1"]
    (row,) = tok_assets.Loader(project.out / "tokens/a.h5", length=3, batch_size=1, shuffle=False).explain(0)
    assert row.origins() == [{"file": "a.jsonl", "line": 1, "meta.site": "new"}]
    with pytest.raises(UserError, match="lists other documents"):
        earlier.origin(0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": "scor > 1"}, "no record of `a` has a field `scor`.*meta.site.*score.*text"),
        ({"keep_fields": ["url"]}, "keep_fields: no record of `a` has a field `url`"),
        ({"where": "score >"}, "not valid SQL"),
        ({"where": "score"}, "true or false"),
        ({"where": "meta.site > 1"}, "meta.site holds text"),
        ({"where": "score > avg(score)"}, "where = "),
        ({"where": "unnest(CASE WHEN score > 4 THEN [true, true] ELSE [] END)"}, "UNNEST not supported"),
        ({"where": "score > 9"}, "No document of the corpus `a` is left: where drops 4"),
        ({"where": "true) FROM documents; SELECT (true"}, "one expression"),
        ({"where": "true) FROM range(4) --"}, "not valid SQL|one expression"),
        ({"where": "score > 0 AND Score > 7"}, "cannot tell `score` from `Score`"),
        ({"where": "meta.site > META.tags[1]"}, "cannot tell `meta` from `META`"),
        ({"where": "#1 IS NULL"}, "a column's number"),
        ({"where": "score + " * 600 + "1 > 0"}, "nested too deeply"),
        ({"where": "row_number() OVER () < 2"}, "window"),
        *(
            ({"where": f"{call} IS NOT NULL"}, "not repeatable")
            for call in ("RANDOM()", "now()", "current_date", "uuid()", "ago(INTERVAL 1 DAY)", "current_localtime()")
        ),
        ({"filter": "nowhere.py:keep"}, "nowhere.py cannot be read"),
        ({"filter": "own.py:kep"}, "has no function `kep`"),
        ({"filter": "own.py:fails"}, r"own.py:1 raised ZeroDivisionError"),
        ({"filter": "own.py:scores"}, "must return a boolean for each"),
        ({"filter": "own.py"}, "filters.py:keep"),
        ({"sample": 10}, "at most 1"),
    ],
)
def test_a_bad_rule_names_its_cause(project, keys, message):
    (project.root / "own.py").write_text("def fails(texts): 1 / 0\ndef scores(texts): return [0.5] * len(texts)\n")
    with pytest.raises(UserError, match=message):
        project.configure(**keys).write({"a.jsonl": WRITERS["jsonl"](RECORDS)}).build()


def test_an_expression_reaches_no_file_and_no_server(project):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            asked.append(self.client_address)

    (secret := project.root / "secret.csv").write_text("a\n1\n")
    project.write({"a.txt": "text"})
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            for place in (secret, f"http://127.0.0.1:{server.server_port}/secret.csv"):
                query = f"SELECT count(*) > 0 FROM read_csv('{place}')"
                with pytest.raises(UserError, match="subquery"):
                    project.configure(where=f"({query})").build()
                with pytest.raises(duckdb.Error, match="disabled"):  # The connection is sealed, whatever gets past.
                    sql.connect().execute(query)
        finally:
            server.shutdown()
    with pytest.raises(duckdb.Error, match="locked"):
        sql.connect().execute("SET enable_external_access = true")
    assert not asked


def test_a_filter_sees_only_new_text_until_its_file_changes(project, shrink):
    shrink()
    log, texts = project.root / "log", [page(seed) for seed in range(20)]
    code = f"def keep(texts):\n    with open({str(log)!r}, 'a') as log: log.write('x' * len(texts))\n"
    (project.root / "own.py").write_text(code + "    return [len(text) % 2 == 0 for text in texts]")
    project.configure(filter="own.py:keep").write({"a.jsonl": jsonl(*texts)}).build()
    project.write({"a.jsonl": jsonl(*texts, "even")}).refresh()
    assert project.documents("a") == [text for text in [*texts, "even"] if len(text) % 2 == 0]
    assert 20 < len(log.read_text()) < 25
    (project.root / "own.py").write_text(code + "    return [len(text) % 2 == 1 for text in texts]")
    project.refresh()
    assert project.documents("a") == [text for text in texts if len(text) % 2]


def test_a_trial_draws_by_hash_and_leaves_the_real_outputs_alone(project, tmp_path, monkeypatch):
    texts = [page(seed, 5) for seed in range(300)]
    project.configure(BYTES + '[corpus.a]\nkeep_fields = ["id"]\n').write({"b.txt": "small"})
    project.write({"a.jsonl": WRITERS["jsonl"]({"text": text, "id": at} for at, text in enumerate(texts))}).build()
    before = (project.out / "tokens/a.h5").read_bytes()
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    assert "sample/tokens/a.h5" in project.command("build", "--sample", "0.1").said
    assert (project.out / "tokens/a.h5").read_bytes() == before and not (tmp_path / "home").exists()
    assert "id: 7\n" in project.command("show", "a", "7").said
    project.out /= "sample"
    assert project.documents("a") == [text for text in texts if xxhash.xxh3_64_intdigest(text.encode()) < 0.1 * 2**64]
    assert project.documents("b") == ["small"]


def test_rules_see_what_a_conversation_says(project):
    def chat(question, score):
        return {
            "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "Yes"}],
            "n": score,
        }

    records = [chat("One\ntwo", 1), chat("Other", 0), chat("one two?", 1), chat("Skip", 1), chat("Last", 1)]
    project.configure(curate(duplicates="near"), where="n = 1 AND NOT starts_with(text, 'Skip')")
    with project.write({"a.jsonl": WRITERS["jsonl"](records)}).open_run() as run:
        run.select(["corpus", "curated"], ["a"])
        run.publish(run.output("curated", "a"))
    assert [row[1:3] for row in dropped(project, "a")] == [(2, "where"), (4, "where"), (3, "near-duplicate")]

"""What cannot be read stops the build with file, line, cause and fix, or is skipped and reported."""

import gzip
import io
import os
import random
import time
import zipfile

import pyarrow as pa
import pytest
from source_files import CODECS, A, B, C, arrow, in_corpus, parquet, read, read_with_lines, refusal, warc, wiki
from support import MARK, jsonl, tar, zipped

from tok_assets.errors import UserError
from tok_assets.sources import archives, reading, streams
from tok_assets.sources.formats import delimited

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 99\n"
GOOD = jsonl(*[A] * 76)
ROWS = b"id,text\n" + b"1,kettle\n" * 75
NOT_UTF8 = pa.array([b"kettle"] * 76 + [b"Se\xf1or", b"sang"])

# The file, its settings, and what the message says after `:77: `. Each has one bad record, on line 77.
BAD_RECORDS = {
    "broken json": ("a.jsonl", GOOD + b'{"text": "cut\n' + GOOD, {}, ["broken JSON", "Repair"]),
    "comment": ("a.jsonl", GOOD + b"// Note\n" + GOOD, {}, ["it starts with '// Note'"]),
    "half an emoji": ("a.jsonl", GOOD + b'{"text": "hi \\ud83d"}\n' + GOOD, {}, ["broken JSON"]),
    "missing field": ("a.jsonl", GOOD + b'{"body": "", "m": {"id": 1}}\n' + GOOD, {}, ["'body', 'm.id'", "text_field"]),
    "number": ("a.jsonl", GOOD + jsonl(7) + GOOD, {}, ["holds a number", "text_field"]),
    "list in an array": ("a.json", b"[" + b'"a",\n' * 76 + b'{"text": []},\n"b"]', {}, ["holds a list"]),
    "jsonl encoding": ("a.jsonl", GOOD + b'{"text": "\xf1"}\n' + GOOD, {}, ["not utf-8", "`encoding`"]),
    "line encoding": ("a.txt", b"a kettle sang on\r\n" * 76 + b"\xf1\r\n" + GOOD, {"split": "line"}, ["not utf-8"]),
    "marked encoding": ("a.txt", f"a{MARK}\n".encode() * 75 + b"b\n\xf1" + MARK.encode() + GOOD, {}, ["not utf-8"]),
    "cp1252": ("a.txt", b"a\n" * 76 + b"\x81\nb", {"split": "line", "encoding": "cp1252"}, ["not cp1252"]),
    "wide row": ("a.csv", ROWS + b"2,yes, no\n3,b\n", {}, ["3 cells, not 2", "Put quotes"]),
    "narrow row": ("a.tsv", (ROWS + b"2\n3,b\n").replace(b",", b"\t"), {}, ["'2'… has 1 cell", "not 2"]),
    "open quote": ("a.csv", ROWS + b'2,"cut\n3,b\n', {}, ["never closed", "Close the quote"]),
    "csv encoding": ("a.csv", ROWS + b"2,\xf1\n3,b\n", {}, ["not utf-8"]),
    "parquet encoding": ("a.parquet", parquet(20, id=range(78), text=NOT_UTF8), {}, ["not utf-8"]),
}
BAD_FILES = {
    "photo.png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", ["a binary file", "`exclude`"]),
    "notepad.txt": (A.encode("utf-16-le"), ["`encoding`", 'notepad.txt" = "utf-16-le"']),
    "old.txt": ("Señor".encode("latin-1"), [":1: bytes that are not utf-8"]),
    "big.txt": (POINTER, ["Git LFS", "git lfs pull"]),
    "big.jsonl.zst": (POINTER, ["Git LFS"]),
    "big.parquet": (POINTER, ["Git LFS"]),
    "wiki_00": (jsonl(A, B), ['format = "jsonl"']),
    "wiki_01": (wiki(A, B), ['format = "wikiextractor"']),
    "records.txt": (jsonl(A, B, field="body"), ['format = "jsonl"']),
    "array.txt": (f'[\n  {{"text": "{A}"}}\n]', ['format = "jsonl"']),
    "marked.raw": (f"{A}\n{MARK}\n" * 20, [f'marker = "{MARK}"']),
    "crawl.warc.gz": (gzip.compress(warc("<html>\0", kind="response")), ["a WARC file", "WET files"]),
    "crawl.wet": (warc("<html>", kind="response"), [":2: a WARC file"]),
    "page.json": ('{"version": "1", "data": [{"text": "a"}]}', ['set records = "data"']),
    "package.json": ('{\n "name": "a",\n "scripts": {"b": "c"}\n}', ['format = "text"']),
    "tsconfig.json": ("{\n // A comment\n}", [":2: broken JSON", 'format = "text"']),
    "unpacked.jsonl.gz": (jsonl(A), ["not compressed"]),
    "packed.jsonl": (gzip.compress(jsonl(A)), ["Add .gz"]),
    "spark.csv": ('id,text\n1,"Say \\"no\\"."\n', [":2: ", 'escape = "\\\\"']),
    "spark.tsv": ('id\ttext\n1\t"Say \\"no\\"."\n', [":2: ", 'escape = "\\\\"']),
    "cut.json": ('[\n"a",\n"b', [":3: broken JSON"]),
    "headless.csv": (f"{A}\n{B}\n", [":1: ", "header = false"]),
    "columns.csv": (f"id,body\n1,{A}\n", ["'id', 'body'", "text_field"]),
    "titled.csv": ("Survey\nid,body\n1,a\n2,b\n", [":2: ", "'id', 'body'"]),
    "pandas.csv": (f",body,type\n0,{A},text\n1,{B},link\n", ["'body', 'type'"]),
    "lines.csv": ('body,type\n"a\nb",link\nc,text\nd,link\n', ["'body', 'type'"]),
    "spaced.csv": ("body,type\r\r\na,text\r\r\nb,link\r\r\n", ["'body', 'type'"]),
    "late.csv": ("\n" * 1000 + f"text\n{A}\n", ["1,000 rows are empty"]),
    "columns.parquet": (parquet(id=[1], body=[A]), ["'id', 'body'", "text_field"]),
    "ids.parquet": (parquet(text=[1]), ["holds int64"]),
    "cut.parquet": (parquet(text=[A])[:-9], ["not a whole Parquet file"]),
    "cut.arrow": (arrow(text=[A * 99])[:-99], ["not a whole Arrow file"]),
    "cut.zip": (zipped({"a.txt": A})[:-9], ["truncated"]),
}


@pytest.mark.parametrize("place", ["alone", "in slices", "in an archive"])
@pytest.mark.parametrize(("name", "content", "keys", "words"), BAD_RECORDS.values(), ids=BAD_RECORDS)
def test_a_bad_record_stops_the_build_or_is_reported(project, shrink, place, name, content, keys, words):
    if place == "in slices":
        shrink(64)
    if place == "in an archive":
        content = gzip.compress(tar({"d/e.zip": zipped({name: content})}))
    file, name = ("b.tgz", f"b.tgz/d/e.zip/{name}") if place == "in an archive" else (name, name)
    message = refusal(project.configure(**keys).write(in_corpus({file: content})))
    assert all(word in message for word in [f"{project.corpora}/c/{name}:77: ", *words, 'on_error = "skip"']), message
    corpus = project.configure(**keys, on_error="skip").build().stored("corpus", "c")
    assert [(problem["file"], problem["line"]) for problem in project.report("c")] == [(name, 77)]
    assert corpus.tally["skipped"] == 1 and corpus.document(corpus.n_docs - 1).line >= 77


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_stops_the_build_or_is_reported(project, name):
    content, words = BAD_FILES[name]
    message = refusal(
        project.write(in_corpus({"a.txt": A, name: content, "z.tar": tar({f"d/{name}": content, "z.txt": B})}))
    )
    assert all(word in message for word in [f"/c/{name}", *words]), message
    project.configure(on_error="skip").build()
    assert project.documents("c") == [A, B]
    assert [problem["file"] for problem in project.report("c") if problem["fix"]] == [name, f"z.tar/d/{name}"]


def test_a_dangling_link_and_a_pipe(project):
    project.write({"c/a.txt": A})
    (project.corpora / "c/b.txt").symlink_to("nowhere")
    os.mkfifo(project.corpora / "c/pipe")
    assert "b.txt: a link to nothing" in refusal(project)
    project.configure(on_error="skip").build()
    assert [problem["cause"] for problem in project.report("c")] == ["a link to nothing", "not a regular file"]


@pytest.mark.parametrize("ending", CODECS)
def test_a_later_frame_that_is_cut_or_damaged_is_never_the_end(ending):
    frame = CODECS[ending].compress(jsonl(A, B))
    cut = [frame[:length] for length in range(1, len(frame))]
    for second in [*cut, b"?" + frame[1:], frame[:2] + b"??" + frame[4:]]:
        with pytest.raises(UserError, match=f"a.jsonl.{ending}: the {ending} data is truncated or damaged"):
            read(f"a.jsonl.{ending}", frame + second)


@pytest.mark.parametrize("in_slices", [False, True])
def test_a_cut_tar_is_never_taken_for_whole(shrink, in_slices):
    if in_slices:
        shrink(64)
    whole = tar({"a.txt": A * 40, "b" * 120 + ".txt": B, "c.txt": C})
    end = whole.index(C.encode()) + 512
    for length in [*range(0, end + 1, 128), 513, end - 1]:
        with pytest.raises(UserError, match=r"a\.tar: the archive is truncated"):
            read("a.tar", whole[:length])
    assert read("a.tar", whole[: end + 1024]) == [A * 40, B, C]


def test_a_cut_wet_file_is_never_taken_for_whole():
    whole = warc(A, B)
    for length in range(len(warc(A)) + 1, len(whole) - 4):
        with pytest.raises(UserError, match=r"a\.wet:3: "):
            read("a.wet", whole[:length])


@pytest.mark.parametrize(
    "damage",
    [
        wiki(B)[:-8],
        wiki(B)[:-7] + wiki(C),
        wiki(B)[:-7] + wiki(C).replace('id="0" ', ""),
        "stray\n" + wiki(C),
        wiki("<b>bold</b>\nmore").replace(">\n", ">", 1),
    ],
)
def test_text_outside_a_doc_element_is_a_fault(damage):
    with pytest.raises(UserError, match="wiki_00:4: text that is not between"):
        read("wiki_00", wiki(A) + damage, format="wikiextractor")


def zipped_with(method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("é.txt"), A * 9, method)
    return buffer.getvalue()


CONTAINERS = {
    "deflate.zip": zipped_with(zipfile.ZIP_DEFLATED),
    "bzip2.zip": zipped_with(zipfile.ZIP_BZIP2),
    "lzma.zip": zipped_with(zipfile.ZIP_LZMA),
    "a.tar": tar({"é.txt": A})[:3072],
    "a.parquet": parquet(id=[1, 2], text=[A, B]),
    "a.arrow": arrow(id=[1, 2], text=[A, B]),
    "a.feather": arrow(pa.ipc.new_file, id=[1, 2], text=[A, B]),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_changed_byte_gives_a_message_and_no_crash(name):
    generator, whole, n_refused = random.Random(0), CONTAINERS[name], 0
    for at in generator.sample(range(len(whole)), min(len(whole), 250)):
        try:
            read(name, whole[:at] + bytes([whole[at] ^ generator.choice([1, 64, 128, 255])]) + whole[at + 1 :])
        except UserError as error:
            n_refused += 1
            assert str(error).startswith(name)
    assert n_refused > 20


@pytest.mark.parametrize("name", ["a.md", "a.json"])
def test_over_two_gibibytes_are_refused_unread(project, monkeypatch, name):
    project.write({f"c/{name}": "[" + '"kettle", ' * 2000})
    os.truncate(project.corpora / "c" / name, (2 << 30) + 1)
    monkeypatch.delattr(reading, "_read_format")
    assert f"{name}: more than 2 GiB" in refusal(project)


@pytest.mark.parametrize("name", ["a.txt", "a.json", "a.jsonl", "a.csv"])
def test_the_limit_holds_where_the_size_is_unknown(monkeypatch, shrink, name):
    shrink()
    for module in (streams, archives):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(UserError, match="more than 2 GiB"):
        read(f"{name}.gz", gzip.compress(b"[" * (name == "a.json") + b"a" * 2000))


def test_archives_nest_three_deep_and_no_deeper():
    three = tar({"b.zip": zipped({"c.tar": tar({"d.txt": A})})})
    assert read("a.tar", three) == [A]
    with pytest.raises(UserError, match="nested more than 3 deep"):
        read("z.zip", zipped({"a.tar": three}))


def test_a_long_document_without_a_safe_cut_is_refused(project):
    project.write({"c/a.txt": b"ACGT" * (17 << 20)})
    assert "64 MiB of text" in refusal(project)


def test_control_codes_in_names_and_text_stay_text(project):
    project.write({"c/\x1b[2J.jsonl": jsonl(A, field="\x1b]0;x\x07\u202e"), "c/\udcff.txt": b"\0"})
    message = refusal(project)
    assert message.isprintable() and r"\x1b[2J.jsonl:1" in message
    project.configure(on_error="skip").write({"c/a.txt": A}).build()
    assert [problem["file"] for problem in project.report("c")] == [r"\x1b[2J.jsonl", r"\udcff.txt"]


def test_lines_of_a_json_array_are_right_after_a_nan():
    records = ",\n".join(f'{{"score": NaN, "text": "{number}"}}' for number in range(300))
    assert read_with_lines("a.json", f"[\n{records}\n]") == [(str(number), number + 2) for number in range(300)]


def test_an_excluded_member_is_never_read(project):
    archive = bytearray(zipped({"a.txt": "one", "bad.bin": "x" * 500, "c.txt": "two"}))
    archive[archive.index(b"bad.bin") + len("bad.bin") + 2] ^= 0xFF
    project.configure(exclude="*.bin").write({"c.zip": bytes(archive)}).build()
    assert project.documents("c") == ["one", "two"]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_an_open_quote_does_not_hold_the_rest_of_a_file(project, monkeypatch, name, delimiter):
    monkeypatch.setattr(delimited, "MAX_CELL_BYTES", 500)
    table = "id,text\n" + "1,fine\n" * 1100 + '2,"open\n' + "3,after\n" * 200
    project.write({name: table.replace(",", delimiter)})
    assert f"{name}:1102: broken quoting (a quote is not closed within" in refusal(project)
    project.configure(on_error="skip").build()
    assert project.documents("a") == ["fine"] * 1100 + ["after"] * 200


def test_an_open_string_full_of_quotes_is_refused_at_once():
    started = time.process_time()
    with pytest.raises(UserError, match="broken JSON"):
        read("a.jsonl", '{"n": NaN, "text": "' + '\\"' * 100_000)
    assert time.process_time() - started < 3

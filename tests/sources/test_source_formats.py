"""Small inputs as people bring them, each with the documents that the arrays must hold."""

import gzip
import json
import lzma
import random
import re

import pyarrow as pa
import pytest
from source_files import (
    BOM,
    CODECS,
    A,
    B,
    C,
    arrow,
    in_corpus,
    parquet,
    read,
    read_with_lines,
    refusal,
    warc,
    wiki,
    zstd,
)
from support import BYTES, MARK, jsonl, tar, zipped


def long_window(data):
    """Like `zstd --long=31` on a pipe: the frame declares a 2 GiB window and no size."""
    frame = bytearray(zstd.compress(data, options={zstd.CompressionParameter.content_size_flag: 0}))
    frame[5] = (31 - 10) << 3
    return bytes(frame)


BOOK = "A line, and one more\n" * 3000
OPENWEBTEXT = tar({"owt/urlsf_subset00-1_data.xz": lzma.compress(tar({"01-a.txt": A, "02-b.txt": B}))})
WIKI = [" = T = \n", "", f"{A}\n"]

CASES = {
    # Text
    "path order": ({"b.txt": B, "a/z.txt": A, "c.md": C}, {}, [A, B, C]),
    "kept as written": ({"a.txt": f"\n  {A}\t\n\n"}, {}, [f"\n  {A}\t\n\n"]),
    "windows text": ({"A.TXT": BOM + f"{A}\r\n{B}\r\n".encode()}, {}, [f"{A}\n{B}\n"]),
    "classic train.txt": ({"train.txt": f"{MARK}\n{A}\n{MARK}\n{B}\n"}, {}, [f"{A}\n", f"{B}\n"]),
    "marker after each": ({"t.txt": f"{A}{MARK}\n{B}{MARK}{C}{MARK}\n"}, {}, [A, B, C]),
    "marker in source code": ({"t.py": f'END = "{MARK}"\n'}, {}, [f'END = "{MARK}"\n']),
    "own marker": ({"t.md": f"{A}\n---\n{B}{MARK}"}, {"marker": "\n---\n"}, [A, B + MARK]),
    "no marker": ({"t.txt": A + MARK + B}, {"marker": ""}, [A + MARK + B]),
    "lines": ({"t.txt": f"{A}\n\n{B}\n{C}"}, {"split": "line"}, [A, B, C]),
    "line header": ({"t.txt": f"tweet\n{A}", "u.txt": f"tweet\n{B}"}, {"split": "line", "header": True}, [A, B]),
    "only newline ends a line": ({"t.txt": "a\u2028b\x0cc\x85d\ne\n"}, {"split": "line"}, ["a\u2028b\x0cc\x85d", "e"]),
    "paragraphs": ({"t.txt": f"{A}\n{B}\n\n \n{C}\n"}, {"split": "paragraph"}, [f"{A}\n{B}", C]),
    "latin-1": ({"a.txt": "Señor".encode("latin-1")}, {"encoding": "latin-1"}, ["Señor"]),
    "utf-16": ({"a.txt": f"{B}\r\n".encode("utf-16")}, {"encoding": "utf-16"}, [f"{B}\n"]),
    "utf-32": ({"a.txt": B.encode("utf-32")}, {"encoding": "utf-32"}, [B]),
    "a mark names the encoding": ({"a.txt": B.encode("utf-16"), "b.md": f"\ufeff{C}".encode("utf-16-be")}, {}, [B, C]),
    "a mark wins": ({"a.txt": BOM + B.encode(), "b.txt": B.encode("cp1252")}, {"encoding": "cp1252"}, [B, B]),
    "encodings by glob": (
        {"a.txt": B, "old/b.txt": B.encode("cp1252"), "old/c.zip": zipped({"d.txt": "Да".encode("koi8-r")})},
        {"encoding": {"old": "cp1252", "*.zip": "koi8-r"}}, [B, B, "Да"]
    ),
    "text that starts with json": ({"a.txt": f'{{"a": 1}}\n{A}'}, {}, [f'{{"a": 1}}\n{A}']),
    "markers kept as text": ({"a.raw": f"a{MARK}\n" * 20}, {"marker": ""}, [f"a{MARK}\n" * 20]),
    "wikiextractor": ({"AA/wiki_00": wiki(A, "", f"{B}\n")}, {"format": "wikiextractor"}, [f"{A}\n", f"{B}\n\n"]),
    "wikiextractor, spaced": ({"a": wiki(A).replace(">", "> ")}, {"format": "wikiextractor"}, [f"{A}\n"]),
    "wet": ({"a.warc.wet": warc(A, "", "WARC/1.0\r\n")}, {}, [A, "WARC/1.0\r\n"]),
    "format declared": ({"AA/wiki_00": jsonl(A, B)}, {"format": "jsonl"}, [A, B]),
    "records as text": ({"a.jsonl": jsonl(A)}, {"format": "text"}, [jsonl(A).decode()]),
    # JSON
    "touching objects": ({"a.json": '{"text": "}{"}{"text": "b", "n": NaN} {"text": "c"}'}, {}, ["}{", "b", "c"]),
    "literal separator": ({"a.jsonl": jsonl(f"It ends {MARK} here.")}, {}, [f"It ends {MARK} here."]),
    "windows jsonl": ({"a.NDJSON": BOM + jsonl(A, B).replace(b"\n", b"\r\n\r\n")}, {}, [A, B]),
    "empty documents": ({"a.jsonl": jsonl("", A, None, " \n", B)}, {}, [A, B]),
    "json string is exact": ({"a.jsonl": jsonl("a\r\nb\u2028c\0d")}, {}, ["a\r\nb\u2028c\0d"]),
    "NaN in another field": ({"a.jsonl": '{"score": NaN, "text": "NaN kept"}\n'}, {}, ["NaN kept"]),
    "faults in other fields": ({"a.jsonl": b'\n{"n": 1e999, "url": "\xe9", "text": "kept"}\n'}, {}, ["kept"]),
    "json holding lines": ({"a.json.gz": gzip.compress(jsonl(A, B))}, {}, [A, B]),
    "json array": ({"a.json": json.dumps([{"text": A}, {"text": B}], indent=2)}, {}, [A, B]),
    "array of strings": ({"a.json": json.dumps([A, None, B])}, {}, [A, B]),
    "one object": ({"a.json": json.dumps({"text": A}, indent=2)}, {}, [A]),
    "one typed object": ({"a.json": '{"id": 1,\n "text": "a"}'}, {}, ["a"]),
    "indented records": ({"a.json": "".join(json.dumps({"text": t}, indent=2) + "\n" for t in (A, B))}, {}, [A, B]),
    "records under a key": ({"a.json": json.dumps({"v": 1, "data": [{"text": A}, B]})}, {"records": "data"}, [A, B]),
    "records further down": (
        {"a.json": json.dumps({"a": {"b": [A]}}, indent=1), "b.json": json.dumps([B]), "c.json": jsonl(C, A)},
        {"records": "a.b"}, [A, B, C, A]
    ),
    "jsonl joined with cat": ({"a.jsonl": BOM + jsonl(A) + BOM + jsonl(B)}, {}, [A, B]),
    "array by column": ({"a.json": json.dumps([{"id": 1, "b": A}, {"id": 2, "b": B}])}, {"text_field": 2}, [A, B]),
    "dotted path": ({"a.jsonl": json.dumps({"page": {"body": A}})}, {"text_field": "page.body"}, [A]),
    "two fields": ({"a.jsonl": json.dumps({"b": B, "a": A})}, {"text_field": ["a", "b"]}, [f"{A}\n\n{B}"]),
    "rows of lists": ({"a.jsonl": f'[1, "{A}"]\n[2, "{B}"]\n'}, {"text_field": 2}, [A, B]),
    # Tables
    "csv quoted": ({"a.csv": f'id,text\r\n1,"{A}\r\nSay ""no"", twice."\r\n'}, {}, [f'{A}\nSay "no", twice.']),
    "csv all quoted": ({"a.csv": f'"id","text"\n"1","{A}"\n'}, {}, [A]),
    "csv from a spreadsheet": (
        {"A.CSV": BOM + f"Survey;\r\n;\r\nID; Text \r\n1;{A}\r\n;\r\n2;Yes, {B}\r\n".encode()}, {}, [A, f"Yes, {B}"]
    ),
    "csv under a wide title": ({"a.csv": f"Exported by,Jane\n\nid,text\n1,{A}\n"}, {}, [A]),
    "csv header in a cell": ({"a.csv": '"Survey"\n"text","note"\n"a","\ntext\nb"\n'}, {}, ["a"]),
    "csv typed with spaces": ({"a.csv": f'id, text\n1, {A}\n2, "a, ""b""\nc,d"\n'}, {}, [A, 'a, "b"\nc,d']),
    "csv spaced but for quotes": ({"a.csv": 'id, text, n\n1, a, 1\n2,"b, c", 2\n'}, {}, ["a", "b, c"]),
    "csv spaced and quoted": ({"a.csv": '"id", "text"\n"1", "a,b"\n'}, {}, ["a,b"]),
    "tsv quotation over rows": ({"a.tsv": 'id\ttext\n1\t"Go.\n2\tNow.\n3\tGo."\n'}, {}, ['"Go.', "Now.", 'Go."']),
    "tsv quoted tabs": ({"a.tsv": 'text\tb\tc\n"a\t"\t"\n"\t"\t"\n'}, {}, ["a\t"]),
    "tsv quoted code": ({"a.tsv": 'id\ttext\n1\t"if a:\n\tb"\n'}, {}, ["if a:\n\tb"]),
    "csv keeps spaces": ({"a.csv": f"id,text\n1, {A} \n"}, {}, [f" {A} "]),
    "tsv with commas": ({"a.tsv": f"id,text\n1,{A}\n"}, {}, [A]),
    "tsv of one column": ({"a.tsv": "a, b\nc, d\n"}, {"header": False}, ["a, b", "c, d"]),
    "csv values stay text": ({"a.csv": "id,text\n1,NA\n2,007\n3,null\n"}, {}, ["NA", "007", "null"]),
    "csv one column": ({"a.csv": f"tweet\n{A}\nYes, {B}\n"}, {}, [A, f"Yes, {B}"]),
    "csv one column, late comma": ({"a.csv": "text\n" + "a\n" * 60 + "b, c\n"}, {}, [*"a" * 60, "b, c"]),
    "csv one column, any name": ({"a.csv": "body\n" + "a\n" * 60 + "b, c\n"}, {}, [*"a" * 60, "b, c"]),
    "csv headless": ({"a.csv": f"4,{A}\n0,{B}\n"}, {"header": False, "text_field": 2}, [A, B]),
    "csv headless books": ({"a.csv": f'4,"{BOOK}",x\n0,{B},y\n'}, {"header": False, "text_field": 2}, [BOOK, B]),
    "csv two columns": ({"a.csv": f"b,a\n{B},{A}\n"}, {"text_field": ["a", 1]}, [f"{A}\n\n{B}"]),
    "csv joined with cat": ({"a.csv": f"id,text\n1,{A}\nid,text\n2,{B}\n"}, {}, [A, B]),
    "csv joined with marks": ({"a.csv": f'\ufeff"id","text"\r\n1,{A}\r\n\ufeff"id","text"\r\n2,{B}'}, {}, [A, B]),
    "csv mark in a cell": ({"a.csv": 'text,id\n\ufeffa,1\n"b\n\ufeffc",2'}, {}, ["\ufeffa", "b\n\ufeffc"]),
    "csv joined in another order": ({"a.csv": f"id,text\n1,{A}\ntext,id\n{B},2\nid,text\n3,{C}"}, {}, [A, B, C]),
    "csv joined, one column": ({"a.csv": f"text\n{A}\ntext\n{B}"}, {}, [A, B]),
    "csv from spark": (
        {"a.csv": 'id,text\n1,"Say \\"no\\", \\\\"\n2,C:\\new\n'}, {"escape": "\\"}, ['Say "no", \\', "C:\\new"]
    ),
    "tsv from mysql": ({"a.tsv": "id\ttext\n1\ta\\\nb\\\tc\n2\t\\N\n"}, {"escape": "\\"}, ["a\nb\tc"]),
    "tsv backslashes as text": ({"a.tsv": 'id\ttext\n1\t"a \\"b\\""\n'}, {"escape": ""}, ['"a \\"b\\""']),
    "csv without rows": ({"a.csv": "", "b.csv": ";;\n\n", "c.csv": "id,text\n", "d.txt": A}, {}, [A]),
    "tsv": ({"a.tsv": f"id\ttext\n1\t{A}, yes; no\n"}, {}, [f"{A}, yes; no"]),
    "tsv without quoting": ({"a.tsv": 'id\ttext\n1\t"No," he said.\n2\t"Yes"\n'}, {}, ['"No," he said.', '"Yes"']),
    "parquet": ({"a.parquet": parquet(id=[1, 2, 3], text=[A, None, C])}, {}, [A, C]),
    "parquet one column": ({"a.parquet": parquet(body=pa.array([A, A]).dictionary_encode())}, {}, [A, A]),
    "parquet path": ({"a.parquet": parquet(id=[1, 2], page=[{"body": A}, None])}, {"text_field": "page.body"}, [A]),
    "arrow file": ({"a.arrow": arrow(pa.ipc.new_file, id=[1], body=[A])}, {"text_field": 2}, [A]),
    "rows joined": ({"a.parquet": parquet(text=WIKI)}, {"join_rows": True}, [f" = T = \n{A}\n"]),
    "rows joined by file": ({"a.jsonl": jsonl(A, B), "b.csv": f"text\n{C}"}, {"join_rows": True}, [f"{A}\n{B}", C]),
    # Archives
    "long window": ({"a.jsonl.zst": long_window(jsonl(A, B))}, {}, [A, B]),
    "openwebtext": ({"owt.tar": OPENWEBTEXT}, {}, [A, B]),
    "zip from a mac": ({"a.zip": zipped({"d/a.txt": A, "__MACOSX/d/._a.txt": b"\0\5"})}, {}, [A]),
    "archive order": ({"a.tgz": gzip.compress(tar({"z.txt": A, "a.txt": B}))}, {}, [A, B]),
    "tars joined with cat": ({"a.tar": tar({"z.txt": A}) + tar({"a.txt": B})}, {}, [A, B]),
    "mixed": ({"a.txt": A, "b.csv": f"text\n{B}", "c.parquet": parquet(text=[C])}, {}, [A, B, C]),
}  # fmt: skip

FORMATS = {
    "a.txt": f"{A}{MARK}{C}".encode(),
    "a.jsonl": jsonl(A, C),
    "a.json": json.dumps([A, C]).encode(),
    "a.csv": f"id,text\n1,{A}\n2,{C}\n".encode(),
    "a.tsv": f"id\ttext\n1\t{A}\n2\t{C}\n".encode(),
    "a.wet": warc(A, C),
    "a.parquet": parquet(text=[A, C]),
    "a.arrow": arrow(text=[A, C]),
    "a.feather": arrow(pa.ipc.new_file, text=[A, C]),
}


@pytest.mark.parametrize(("files", "keys", "documents"), CASES.values(), ids=CASES)
def test_the_arrays_hold_the_documents(project, files, keys, documents):
    table = "".join(f"{key} = {json.dumps(value, separators=(', ', ' = '))}\n" for key, value in keys.items())
    project.configure(f"{BYTES}[read]\n{table}").write(in_corpus(files)).build()
    assert project.documents("c") == documents


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_in_each_codec_and_archive(name):
    data = FORMATS[name]
    for ending, codec in CODECS.items():
        assert read(f"{name}.{ending}", codec.compress(data[:9]) + codec.compress(data[9:])) == [A, C]
    assert read("b.tar", tar({name: data})) == read("b.zip", zipped({name: data})) == [A, C]
    assert read("b.tar.gz", gzip.compress(tar({"c.zip": zipped({f"{name}.xz": lzma.compress(data)})}))) == [A, C]


@pytest.mark.parametrize("name", ["old.txt", "x/año [1].txt"])
def test_the_advice_on_encoding_leaves_the_other_files_alone(project, name):
    message = refusal(project.write(in_corpus({"a/old.txt": B, name: B.encode("cp1252")})))
    project.configure(f"{BYTES}[corpus.c]\n{re.search('encoding = {.*}', message)[0]}").build()
    assert project.documents("c") == [B, B]


def test_wikiextractor_documents_know_their_lines_wherever_blocks_end(shrink):
    shrink(64)
    texts = [f"{'word ' * number}.\n." for number in range(50)]
    expected = [(f"{text}\n", 2 + 4 * number) for number, text in enumerate(texts)]
    assert read_with_lines("wiki_00", wiki(*texts), format="wikiextractor") == expected


def test_a_field_of_ten_megabytes():
    field = "word, " * 1_800_000
    assert read("a.csv", f'id,text\n1,"{field}"\n2,{A}') == [field, A]


def test_records_know_their_lines():
    assert read_with_lines("a.json", json.dumps([{"text": A}, {"text": A}], indent=1)) == [(A, 2), (A, 5)]
    assert read_with_lines("a.jsonl", jsonl(A) + b"\n" + jsonl(B)) == [(A, 1), (B, 3)]


def test_what_is_left_out_is_counted(project):
    files = {"a.jsonl": jsonl(A, "", None, " \u3000", B, A), "b.txt": f"{B}{MARK}{C}{MARK}", "c.txt": ""}
    run = project.configure(dedup=True).write(in_corpus(files) | {"other.txt": A}).build()
    tally = run.stored("corpus", "c").tally
    assert (tally["empty"], tally["markers"], run.stored("curated", "c").record.counts) == (4, 2, {"dedup": 2})
    assert (project.documents("c"), project.documents("other")) == ([A, B, C], [A])


def test_dedup_keeps_the_first_across_files_slices_and_parts(project, shrink):
    shrink()
    texts = [f"Text {n * n % 101}" for n in range(600)]
    project.configure(dedup=True).write(in_corpus({"a.jsonl": jsonl(*texts[:9]), "b.jsonl": jsonl(*texts[9:])})).build()
    assert project.documents("c") == list(dict.fromkeys(texts))


@pytest.mark.parametrize("size", [1, 1 << 15, (1 << 18) - 1, 3 << 20])
def test_a_zip_member_is_whole_however_well_it_packs(size):
    texts = ["a" * size, random.Random(size).randbytes(size).hex()[:size]]
    assert read("a.zip", zipped({f"{number}.txt": text for number, text in enumerate(texts)})) == texts

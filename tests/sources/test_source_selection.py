"""Which files are read, into which corpus, and which are held out."""

import gzip
import json

import pytest
from source_files import A, B, C, arrow, in_corpus, parquet, refusal
from support import BYTES, jsonl, tar, zipped

CLUTTER = [".DS_Store", "Thumbs.db", "__MACOSX/a.txt", ".git/HEAD", "a.txt~", "a.txt.bak", "b.txt.part", "b.crdownload"]
CLUTTER += ["SHA256SUMS", "a.txt.md5"]
SIDE_FILES = ["README.md", "LICENSE", "dataset_info.json", "state.json", "cache-5f2c.arrow", "metadata.csv", "_SUCCESS"]
SIDE_FILES += ["corpus.py", "get.sh", "croissant.json", "requirements.txt"]


def corpora(project):
    """Each corpus's documents and role."""
    return {name: (project.documents(name), source.role) for name, source in project.build().sources.items()}


@pytest.mark.parametrize("pack", [dict, lambda files: {"a.tar": tar(files)}, lambda files: {"a.zip": zipped(files)}])
@pytest.mark.parametrize(
    ("data", "others"),
    [
        ({"a.txt": A}, CLUTTER),
        ({"data-00000-of-00001.arrow": arrow(text=[A])}, SIDE_FILES),
        ({"data/train-00000-of-00001.parquet": parquet(text=[A])}, ["README.md", ".gitattributes"]),
    ],
)
def test_clutter_and_side_files_are_passed_over_and_counted(project, pack, data, others):
    run = project.write(in_corpus(pack(dict(sorted((data | dict.fromkeys(others, B)).items()))))).build()
    assert project.documents("c") == [A]
    assert run.stored("corpus", "c").tally["passed over"] == len(project.report("c")) == len(others)


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": A, "main.c": B},
        {"a.tar": tar({"README.md": A, "main.c": B})},
        {"code.jsonl": jsonl(A), "license.jsonl": jsonl(B)},
        {"app.py": A, "test_app.py": B},
        {"constraint.txt": A, "contest.txt": B},
        {"train_data/a.txt": A, "train_data/test.txt": B},
    ],
)
def test_documents_with_suspicious_names_are_trained_on(project, files):
    assert corpora(project.write(in_corpus(files))) == {"c": ([A, B], "train")}


@pytest.mark.parametrize(
    "files",
    [
        {"train/1.txt": A, "validation/2.txt": B, "test/3.txt": C, "metadata.csv": "1,Title,1900\n"},
        {"wiki.train.raw": A, "wiki.valid.raw": B, "wiki.test.raw": C, "README": A},
        {"Train/test_of_time.txt": A, "DEV/2.txt": B, "test/3.txt": C},
        {"x_train0.tar": tar({"1.txt": A}), "x_val0.tar": tar({"1.txt": B}), "x_test0.tar": tar({"1.txt": C})},
    ],
)
def test_official_parts_become_corpora(project, files):
    expected = {"c": ([A], "train"), "c.validation": ([B], "validation"), "c.test": ([C], "test")}
    assert corpora(project.write(in_corpus(files))) == expected


def test_the_same_records_in_two_formats_stop_the_build(project):
    project.write(in_corpus({"a.csv": f"text\n{A}", "a.jsonl.gz": gzip.compress(jsonl(A))}))
    assert "a.csv stands beside a.jsonl.gz" in refusal(project)


def test_the_scripts_of_a_repository_are_its_documents(project):
    scripts = {f"{number:02}.py": f"print({number})" for number in range(11)}
    project.write(in_corpus(scripts | {"data.jsonl": jsonl(A * 99)})).build()
    assert project.documents("c") == [*scripts.values(), A * 99]


def test_a_readme_or_a_script_is_no_corpus(project):
    project.write({"README.md": A, "LICENSE": A, "download.sh": A, "a.txt": B, "readme/a.txt": C})
    assert corpora(project) == {"a": ([B], "train"), "readme": ([C], "train")}


def card(*configs):
    return f"---\r\nlicense: mit\r\nconfigs: {json.dumps(configs)}\r\n---\r\n# Card"


SPLITS = [{"split": "train_sft", "path": "x/*"}, {"split": "test_sft", "path": ["./x/b*"]}]
X, Y = {"config_name": "x", "data_dir": "x"}, {"config_name": "y", "data_files": ["y/*.jsonl"]}


@pytest.mark.parametrize("folder", ["c", "c/download"])
@pytest.mark.parametrize(
    ("readme", "keys", "expected"),
    [
        (card({"config_name": "default", "data_files": "x/*"}, Y), {}, {"c": [A, B]}),
        (card(X, Y | {"default": True}), {}, {"c": [C]}),
        (card({"config_name": "default", "data_files": "absent/*"}, X), {}, {"c": [A, B]}),
        (card({"config_name": "x", "data_files": SPLITS}), {}, {"c": [A], "c.test": [B]}),
        (card(X, Y), {"include": "*"}, {"c": [A, B, C]}),
        (card("x", "y"), {}, {"c": [A, B, C]}),
        (card(X, Y), {}, "several versions of the data, which may repeat each other: x, y"),
        ("---\nconfigs: !!timestamp x\n---\n", {}, "README.md: its `configs:` cannot be read"),
        ("---\nconfigs: [\n---\n", {}, "README.md: its `configs:` cannot be read"),
    ],
)
def test_a_dataset_card_names_the_data(project, folder, readme, keys, expected):
    files = {"README.md": readme, "x/a.jsonl": jsonl(A), "x/b.jsonl": jsonl(B), "y/c.jsonl": jsonl(C)}
    project.configure(**keys).write({f"{folder}/{path}": content for path, content in files.items()})
    if isinstance(expected, str):
        assert expected in refusal(project)
    else:
        assert {name: documents for name, (documents, _) in corpora(project).items()} == expected


def test_held_out_corpora_fit_neither_tokenizer_nor_rank_map(project):
    project.configure("[tokenizer.train]\nvocab_size = 300\n").write({"train.txt": "ab " * 9, "valid.txt": "zq " * 99})
    assert project.build().sources["valid"].role == "validation"
    assert json.loads((project.out / "tokenizer.json").read_text())["model"]["merges"] == ["a b", "Ġ ab"]
    assert project.read("rank_map.h5")["counts"].sum() == len(project.read("tokens/train.h5")["tokens"])
    assert len(project.ids("valid")[0]) == 3 * 99


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a-train.txt": A, "b-test.txt": B, "extra.txt": C}, "not clearly all: extra.txt"),
        ({"a.zip": zipped({"w/train.txt": A, "w/valid.txt": B, "w/test.txt": C})}, "an archive holds"),
    ],
)
def test_unclear_parts_stop_the_build_until_it_is_told(project, files, words):
    message = refusal(project.write(in_corpus(files)))
    assert words in message and "held_out = false" in message
    assert corpora(project.configure(held_out=False)) == {"c": ([A, B, C], "train")}


def test_parts_of_one_archive_can_be_named_by_hand(project):
    (project.root / "a.zip").write_bytes(zipped({"train.txt": A, "valid.txt": B}))
    tables = '[corpus.w]\nsource = "a.zip"\ninclude = "train*"\n[corpus."w.validation"]\nsource = "a.zip"\n'
    project.configure(f'{BYTES}{tables}include = "valid*"\n')
    assert corpora(project) == {"w": ([A], "train"), "w.validation": ([B], "validation")}


@pytest.mark.parametrize(
    "files",
    [
        {"c/a.txt": A, "c/a.txt.gz": gzip.compress(A.encode())},
        {"c/books/a.txt": A, "c/books.zip": zipped({"a.txt": A})},
        {"c/books/a.txt": A, "c/download.tar": tar({"books/a.txt": A})},
        {"c/books/a.txt": A, "c/download.tar": tar({"books/README": B, "books/a.txt": A})},
        {"c/a.tar": tar({"a.txt": A}), "c/a.tgz": gzip.compress(tar({"a.txt": A}))},
        {"books/a.txt": A, "books.zip": zipped({"a.txt": A})},
    ],
)
def test_an_archive_beside_its_copy_stops_the_build(project, files):
    assert "unpacked copy" in refusal(project.write(files))


@pytest.mark.parametrize(
    ("keys", "documents"),
    [
        ({"include": "*.md"}, "ace"),
        ({"include": ["*.txt", "x/y"]}, "bcd"),
        ({"include": "/*.md"}, "a"),
        ({"include": "z.zip"}, "de"),
        ({"exclude": "x"}, "ade"),
        ({"exclude": ["*.md", "!c.md"]}, "bcd"),
        ({"include": ["*.md", "!x", "!e.*"]}, "a"),
        ({"include": "**.md", "exclude": ["z.zip/*", "x/**/c.*"]}, "a"),
    ],
)
def test_include_and_exclude_reach_into_folders_and_archives(project, keys, documents):
    files = {"a.md": "a", "x/b.TXT": "b", "x/y/c.md": "c", "z.zip": zipped({"d.txt": "d", "e.md": "e"})}
    project.configure(**keys).write(in_corpus(files)).build()
    assert "".join(project.documents("c")) == documents
    assert len(project.report("c")) == 5 - len(documents)


@pytest.mark.parametrize(("glob", "documents"), [("*.txt", "a"), ("*/*.txt", "b"), ("**/*.txt", "abd"), ("x", "bcd")])
def test_a_source_may_be_a_glob(project, glob, documents):
    project.write({"../s/a.txt": "a", "../s/x/b.txt": "b", "../s/x/c.md": "c", "../s/x/y/d.txt": "d"})
    project.configure(f'{BYTES}[corpus.c]\nsource = "data/s/{glob}"\n').build()
    assert "".join(project.documents("c")) == documents


@pytest.mark.parametrize(
    ("source", "words"), [("gone", "does not exist"), ("data/*.txt", "no documents"), ("data/build", "build folder")]
)
def test_a_source_that_cannot_be_used(project, source, words):
    project.write({"a.txt": A}).build()
    assert words in refusal(project.configure(f'{BYTES}[corpus.c]\nsource = "{source}"\n'))


def test_a_source_may_narrow_the_folder_of_its_name_but_not_hide_it(project):
    project.write({"wiki/a.txt": A, "wiki/b.md": B, "wiki2/a.txt": C})
    assert corpora(project.configure(f'{BYTES}[corpus.wiki]\nsource = "data/corpora/wiki/*.md"\n'))["wiki"][0] == [B]
    assert "is both" in refusal(project.configure(f'{BYTES}[corpus.wiki]\nsource = "data/corpora/wiki2"\n'))


def test_corpora_are_named_after_their_files(project):
    project.write({"Años 20/é b.txt": A, "wiki.JSONL.gz": gzip.compress(jsonl(B)), "v1.2": C})
    assert corpora(project) == {"Años 20": ([A], "train"), "v1.2": ([C], "train"), "wiki": ([B], "train")}


@pytest.mark.parametrize("name", ["../../x", "..", "a/b", "", "a\x1b", "a...z"])
def test_a_corpus_name_cannot_leave_the_build_folder(project, name):
    project.configure(f'{BYTES}[corpus.{json.dumps(name)}]\nsource = "bytes.json"\n')
    assert "cannot name a corpus" in refusal(project)


def test_member_names_write_nothing(project):
    members = {"../../../x.txt": A, f"{project.root}/y.txt": B}
    project.write(in_corpus({"a.tar": tar(members), "b.zip": zipped(members)}))
    before = set(project.root.rglob("*"))
    project.build()
    assert project.documents("c") == [A, B, A, B]
    assert all(path.is_relative_to(project.out) for path in set(project.root.rglob("*")) - before)

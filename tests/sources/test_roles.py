"""Which corpora and files are held out, and which training corpus each belongs to."""

import pytest
from source_files import A, B, in_corpus, refusal
from support import BYTES, jsonl, zipped

from tok_assets.settings import load_settings
from tok_assets.sources.discovery import discover


def found(project, paths, tables=""):
    project.configure(BYTES + tables).write({path: jsonl(path) for path in paths.split()})
    sources = discover(load_settings(project.root / "tok-assets.toml").sources)
    assert not any(source.error for source in sources.values()), sources
    return sources


def held_out(sources):
    """The role of each file that is not trained on, under its corpus's name."""
    others = [source for source in sources.values() if source.role != "train"]
    return {f"{source.name}:{file.path}": source.role for source in others for file in source.files}


V, T = "validation", "test"
CASES = {
    "c/training.jsonl c/validation.jsonl": {"c.validation:validation.jsonl": V},
    "training.txt validation.txt": {"validation:validation.txt": V},
    "c/train.txt c/Eval.txt c/testing.txt": {"c.validation:Eval.txt": V, "c.test:testing.txt": T},
    "c/trainset.txt c/holdout_set.txt": {"c.validation:holdout_set.txt": V},
    "c/00.jsonl c/01.jsonl c/val.jsonl": {"c.validation:val.jsonl": V},
    "c/a.csv c/web_val_003.csv.gz c/TestSet.csv": {"c.validation:web_val_003.csv.gz": V, "c.test:TestSet.csv": T},
    "c/a.json c/dev-00000-of-00001-8c7b3a2f.json": {"c.validation:dev-00000-of-00001-8c7b3a2f.json": V},
    "c/a.jsonl c/my_test/en/0.jsonl": {"c.test:my_test/en/0.jsonl": T},
    "c/train.jsonl c/validation.jsonl c/shard-1.jsonl": {"c.validation:validation.jsonl": V},
    "c/train.txt c/valid.txt c/1-of-many.txt c/2-of-many.txt c/3-of-many.txt": {"c.validation:valid.txt": V},
    "c/training/train.txt c/training/val.txt c/x/train.txt": {"c.validation:training/val.txt": V},
    "web/a.txt web_val.jsonl": {"web_val:web_val.jsonl": V},
    "web/a.txt eval/a.txt eval/test.jsonl": {"eval:a.txt": V, "eval:test.jsonl": V},
    "web/a.txt mmlu/test-00000-of-00001.jsonl": {"mmlu.test:test-00000-of-00001.jsonl": T},
    "web/a.txt m/test.txt m/dev.txt m/README.md": {"m.test:test.txt": T, "m.validation:dev.txt": V},
    # A word that is not the last, a file that is one document, and data that is all there is to train on.
    "c/blood-test-results.csv c/notes.csv blood-test-results.csv": {},
    "c/a.txt c/blood-test.txt c/test/b.md c/latest.jsonl c/interval.jsonl": {},
    "c/test.jsonl c/dev.jsonl": {},
    "val.jsonl": {},
    "c/eval/train.jsonl c/eval/test.jsonl": {"c.test:eval/test.jsonl": T},
}


@pytest.mark.parametrize("paths", CASES)
def test_names_decide(project, paths):
    sources = found(project, paths)
    assert held_out(sources) == CASES[paths]
    assert sum(len(source.files) for source in sources.values()) == len(paths.split()) - paths.count("README")


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ('[corpus.a]\nrole = "test"', {"a:a.jsonl": T, "c.test:test.jsonl": T}),
        ('[corpus.c]\nrole = "train"', {}),
        ('[corpus.c]\nrole = "validation"', {"c:0.jsonl": V, "c:test.jsonl": V}),
        ('[corpus."c.test"]\nrole = "validation"', {"c.test:test.jsonl": V}),
        ('[read]\nheld_out = false\n[corpus.a]\nrole = "test"', {"a:a.jsonl": T}),
        (
            '[corpus."eval.validation"]\nsource = "bytes.json"',
            {"eval.validation:bytes.json": V, "c.test:test.jsonl": T},
        ),
    ],
)
def test_a_table_decides(project, tables, expected):
    assert held_out(found(project, "a.jsonl c/0.jsonl c/test.jsonl", tables)) == expected


def test_a_benchmark_may_have_a_table_though_no_corpus_has_its_name(project):
    sources = found(project, "web.txt m/test.jsonl", '[corpus.m]\ntext_field = "question"')
    assert list(sources) == ["m.test", "web"] and sources["m.test"].settings.text_field == "question"


@pytest.mark.parametrize(
    ("paths", "families"),
    [
        # The first release gave these, and fingerprints hold them.
        ("Web.txt Web.test.txt training.txt", {"Web": "Web", "Web.test": "Web", "training": "training"}),
        ("A_train.txt b_val_3.txt", {"A_train": "a", "b_val_3": "b__3"}),
        ("test.txt", {"test": "test"}),
        ("x_train/train.txt x_train/val.txt", {"x_train": "x_train", "x_train.validation": "x_train"}),
        # It trained on these.
        ("training.txt validation.txt", {"training": "training", "validation": "training"}),
        ("Web/a.txt Web_val_003.jsonl z.txt", {"Web": "Web", "Web_val_003": "Web", "z": "z"}),
        ("a_train.txt a_eval.txt", {"a_train": "a", "a_eval": "a"}),
    ],
)
def test_families(project, paths, families):
    assert {name: source.family for name, source in found(project, paths).items()} == families


def test_held_out_records_in_an_archive_stop_the_build_until_it_is_told(project):
    members = {f"{number}.jsonl": jsonl(A) for number in range(5)} | {"val.jsonl": jsonl(B)}
    assert "an archive holds validation files" in refusal(project.write(in_corpus({"a.zip": zipped(members)})))
    project.configure(f'{BYTES}[corpus.c]\nrole = "train"').build()
    assert project.documents("c") == [A] * 5 + [B]
    assert "an archive holds validation files" in refusal(project.configure())

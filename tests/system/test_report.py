"""`tok-assets report`, as a browser shows it."""

import json
import tomllib

from inspection import instance_of, materialization
from support import BYTES, Project, jsonl, prose

MARKUP = '</blockquote><script>document.title = "run"</script><img src="x.png"> {{ 7 * 7 }}'
QUESTION = "Which of the seven bridges over the river was built first, and by whom was it paid for?"
SETTINGS = f"""{BYTES}
[corpus.web]
where = "score > 0 AND text NOT LIKE '%</pre>%'"
[curate]
duplicates = "near"
decontaminate = true
[mix]
weights = {{ web = 3, books = 1 }}
tokens = 40000
"""
NAMES = ("books", "quiz.test", "web")


def rows_of(page, table):
    return [row.locator("th, td").all_inner_texts() for row in page.locator(f"#{table} tr").all()[1:]]


def test_the_page_has_the_builds_figures_and_examples_wide_and_narrow(project, cli, page):
    books, web = prose(10, 1, n_words=150), prose(20, 2, n_words=10)
    leak = f"{'Filler. ' * 300}{QUESTION.upper()} {'More. ' * 300}"
    records = [{"text": text, "score": 1} for text in [*web, books[3].upper(), leak]]
    records.append({"text": f"{MARKUP} \u202e{'x' * 300}", "score": 0})
    files = {"books.jsonl": jsonl(*books), "quiz/test.jsonl": jsonl(QUESTION)}
    project.configure(SETTINGS).write(files | {"web/<b>.jsonl": "\n".join(map(json.dumps, records))})
    cli("build")
    cli("report", "--out", "for/you.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url := (project.root / "for/you.html").as_uri())

    n_books, n_quiz, n_web = (len(project.read(f"tokens/{name}.h5")["tokens"]) for name in NAMES)
    assert [[*row[:4], row[6]] for row in rows_of(page, "corpora")] == [
        ["books", "train", "10", f"{n_books:,}", "0"],
        ["quiz.test", "test", "1", f"{n_quiz:,}", "0"],
        ["web", "train", "20", f"{n_web:,}", "3"],
        ["Training", "", "30", f"{n_books + n_web:,}", "3"],
        ["All", "", "31", f"{n_books + n_web + n_quiz:,}", "3"],
    ]
    assert rows_of(page, "corpora")[2][4] == f"{(n_web - 20) / n_web:.2f}"
    assert rows_of(page, "mixture")[1] == ["web", "75.0%", "30,000", f"{30_000 / n_web:.3g}"]
    rules = [heading.split(":")[0] for heading in page.locator("h4").all_inner_texts()]
    assert rules == ["where", "contaminated", "near-duplicate"]
    unwanted, leaked, question, copy, original = page.locator("figure").all_inner_texts()
    assert "web, <b>.jsonl:23" in unwanted and f"{MARKUP} \\u202e" in unwanted
    assert QUESTION.upper() in leaked and QUESTION in question and "quiz.test, test.jsonl:1" in question
    assert books[3].upper()[:200] in copy and books[3][:200] in original and "books.jsonl:4" in original
    assert tomllib.loads(page.locator("#settings").inner_text()) == tomllib.loads(SETTINGS)
    assert project.read("tokens/web.h5")["fingerprint"] in page.content()
    assert requested == [url] and not page.locator("script, .warning").count()
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 8

    with instance_of(project) as instance:
        shown = [materialization(instance, "counts", name).metadata for name in NAMES]
    [totals] = [facts for facts in shown if "all corpora: tokens" in facts]
    assert totals["all corpora: training tokens"].value == n_books + n_web
    assert page.locator("img").nth(1).get_attribute("src") in totals["all corpora: rank and frequency"].value

    for width, is_beside in (1400, True), (340, False):
        page.set_viewport_size({"width": width, "height": 900})
        left, right = (page.locator("figure").nth(at).bounding_box() for at in (3, 4))
        assert (left["y"] == right["y"]) == is_beside
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_it_says_what_is_stale_and_holds_no_secret(project, cli):
    project.write({"a.txt": "one", "b.txt": "two", "gone.txt": "three"}).build()
    (project.corpora / "gone.txt").unlink()
    remote = '[corpus.far]\nsource = "nowhere://me:hunter2@host/x.txt"  # The key is swordfish.\n'
    project.write({"a.txt": "changed"}).configure(BYTES + remote)
    cli("report", "--out", "report.html")
    text = (project.root / "report.html").read_text()
    assert "<b>a</b>: changed: a.txt" in text and "<b>gone</b>: its source is gone" in text and "<b>b</b>" not in text
    assert "me:***@host" in text and "hunter2" not in text and "swordfish" not in text


def test_a_copy_of_the_project_has_the_same_fingerprints(project, cli, tmp_path_factory):
    pages = []
    for each in project, Project(tmp_path_factory.mktemp("copy")):
        each.configure(f"{BYTES}[mix]\ntokens = 9\n").write({"a.txt": "one", "b.txt": "two"}).build()
        cli("report", "--out", "report.html", "--config", str(each.root / "tok-assets.toml"))
        pages.append((project.root / "report.html").read_text().partition("To reproduce it")[2])
    assert pages[0] == pages[1] and pages[0].count("<dd>") == 13


def test_mistakes(project, cli):
    project.write({"a.txt": "one"})
    assert "Nothing is built" in cli("report", "--out", "report.html", code=1)
    project.build()
    assert "End its name with .html" in cli("report", "--out", "data/corpora/a.txt", code=1)
    assert (project.corpora / "a.txt").read_text() == "one"

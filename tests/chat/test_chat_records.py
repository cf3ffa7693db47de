"""Which records are conversations, in every format, and what happens to a bad one."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chats import assistant, lines, stored, user, with_chat

from tok_assets import UserError
from tok_assets.sources.conversations import MARK, words_of

SIMPLE = "‹user\nHi›\n‹assistant\n[Olá›]\n"
CALL = {"type": "function", "function": {"name": "f", "arguments": '{"x":1}'}}
CALLED = '‹user\nHi›\n‹assistant\n[f({"x": 1})›]\n‹tool\n2›\n‹assistant\n[Olá›]\n'
SHAPES = {
    "messages": ({"id": 1, "messages": [user("Hi"), assistant("Olá")]}, SIMPLE),
    "parts": (
        {"messages": [user([{"type": "text", "text": t} for t in "Hi"]), assistant([{"type": "text", "text": "Olá"}])]},
        SIMPLE,
    ),
    "calls": (
        {
            "messages": [
                user("Hi"),
                assistant(None, tool_calls=[CALL]),
                {"role": "tool", "content": "2"},
                assistant("Olá"),
            ]
        },
        CALLED,
    ),
    "sharegpt": (
        {
            "conversations": [
                {"from": who, "value": text}
                for who, text in (
                    ("human", "Hi"),
                    ("function_call", '{"name": "f", "arguments": {"x": 1}}'),
                    ("observation", "2"),
                    ("gpt", "Olá"),
                )
            ]
        },
        CALLED,
    ),
    "prompt": ({"prompt": "Hi", "completion": "Olá"}, SIMPLE),
    "prompt of messages": (
        {"prompt": [user("A"), assistant("B"), user("Hi")], "completion": [assistant("Olá")]},
        "‹user\nA›\n‹assistant\nB›\n" + SIMPLE,
    ),
    "alpaca": ({"instruction": "Hi", "input": "", "output": "Olá"}, SIMPLE),
    "alpaca in full": (
        {"instruction": "Hi", "input": "you", "output": "Olá", "system": "S", "history": [["A", "B"]]},
        "‹system\nS›\n‹user\nA›\n‹assistant\n[B›]\n" + SIMPLE.replace("Hi", "Hi\n\nyou"),
    ),
}


def saved(records, extension):
    if extension in ("jsonl", "json"):
        return lines(*records) if extension == "jsonl" else json.dumps(records, indent=1)
    if extension in ("csv", "tsv"):
        rows = [[cell if isinstance(cell, str) else json.dumps(cell) for cell in record.values()] for record in records]
        csv.writer(text := io.StringIO(), delimiter=",\t"[extension == "tsv"]).writerows([records[0], *rows])
        return text.getvalue()
    table, data = pa.Table.from_pylist(records), io.BytesIO()
    if extension == "parquet":
        pq.write_table(table, data)
    else:
        with pa.ipc.new_stream(data, table.schema) as writer:
            writer.write_table(table)
    return data.getvalue()


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv", "tsv", "parquet", "arrow"])
def test_every_shape_is_found_in_every_format(project, extension):
    files = {f"chat/{at}.{extension}": saved([record], extension) for at, (record, _) in enumerate(SHAPES.values())}
    with_chat(project).write(files).build()
    assert stored(project) == [expected for _, expected in SHAPES.values()]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_a_text_field_wins_unless_chat_field_is_set(project, extension):
    record = {"text": "plain", "messages": [user("Hi"), assistant("Olá")], "q": "Hi", "a": "Hey"}
    with_chat(project).write({f"chat.{extension}": saved([record], extension)}).build()
    assert project.documents("chat") == ["plain"] and project.read("tokens/chat.h5")["format_version"] == 1
    with_chat(project, chat_field="messages").build()
    assert stored(project) == [SIMPLE]
    with_chat(project, chat_field=["q", "a"]).build()
    assert stored(project) == [SIMPLE.replace("Olá", "Hey")]
    with pytest.raises(UserError, match=r"'nope'.*chat_field"):
        with_chat(project, chat_field="nope").build()


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_lone_column_of_text_stays_text_whatever_its_name(project, extension):
    project.write({f"a.{extension}": saved([{"messages": "Hello"}, {"messages": "Bye"}], extension)}).build()
    assert project.documents("a") == ["Hello", "Bye"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"messages": "Hi"}, "'messages' holds 'Hi', not a list"),
        ({"messages": ["Hi"]}, "message 1 of 'messages' is 'Hi'"),
        ([user("Hi"), {"role": "narrator", "content": "x"}], "message 2 of 'messages' has the role 'narrator'"),
        ({"system": "A", "messages": [{"role": "system", "content": "B"}, assistant("x")]}, "'system' differs"),
        ([user(None), assistant("x")], "has no content"),
        ([user(7), assistant("x")], "not a string"),
        ([user([{"type": "image_url", "image_url": {}}]), assistant("x")], "no text .'image_url'"),
        ([user("Hi"), assistant("", tool_calls=[{}])], "without a function's name"),
        ([user("Hi"), assistant("x", weight=0.5)], "weight 0.5"),
    ],
)
def test_a_bad_record_stops_the_build_or_is_counted(project, bad, cause):
    with_chat(project).write({"chat.jsonl": lines([user("Hi"), assistant("Olá")], bad)})
    with pytest.raises(UserError, match=f"chat.jsonl:2: .*{cause}"):
        project.build()
    run = with_chat(project, on_error="skip").build()
    assert stored(project) == [SIMPLE] and run.stored("corpus", "chat").tally["skipped"] == 1


def test_a_conversation_with_nothing_to_learn_is_counted_and_listed(project):
    records = [user("Hi")], [], [user("Hi"), assistant("Olá")], [user("Hi"), assistant("No", weight=0)]
    run = with_chat(project).write({"chat.jsonl": lines(*records)}).build()
    assert stored(project) == [SIMPLE]
    assert "3 with nothing to learn" in run.stages["corpus"].summary(run, "chat", run.stored("corpus", "chat"))[0]
    report = (project.out / "corpus/chat.report.jsonl").read_text().splitlines()
    assert [json.loads(line)["line"] for line in report] == [1, 2, 4]
    with pytest.raises(UserError, match='train_on = "all"'):
        project.write({"chat.jsonl": lines([user("Hi")])}).build()


def test_text_and_conversations_do_not_share_a_corpus(project):
    with pytest.raises(UserError, match="1 conversations and 1 texts"):
        with_chat(project).write({"chat.jsonl": lines([user("Hi"), assistant("Olá")], {"text": "x"})}).build()


@pytest.mark.parametrize("rest", [b"", b"7}", b'[{"content": [1]}]}', b"[" * 5000], ids=len)
def test_a_text_that_only_starts_like_a_stored_conversation_keeps_its_words(rest):
    assert words_of(text := MARK + b'{"messages":' + rest) == text

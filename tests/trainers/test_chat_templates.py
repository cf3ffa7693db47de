"""Conversations beside transformers, and the stock templates that the installed TRL ships."""

import datetime
import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

import tok_assets
from tok_assets.tokenizer.chat.options import ChatOptions
from tok_assets.tokenizer.chat.render import Renderer

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
SMOLLM2, SMOLLM3 = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"
DATE = {"strftime_now": datetime.datetime(2027, 1, 1).strftime}
WORDS = [
    *[
        "The",
        "rain",
        "fell.",
        "It's",
        "2,048",
        "km;",
        "¿qué?",
        "straße",
        "ΟΔΟΣ",
        "İzmir",
        "привет",
        "مرحبا",
        "שלום",
        "नमस्ते",
        "क़",
        "雨が降る。",
        "안녕",
        "สวัสดี",
    ],
    *("🌧", "e\u0301", "ﬁ", "<b>", "{{ x }}", '"', "\\", "\n", "\n\n", "\t", "  ", "\r\n", "\x04", "\uffff", "</think>"),
]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Look.", "parameters": PARAMETERS}}]


def call(city):
    return [{"id": "abcdef123", "type": "function", "function": {"name": "weather", "arguments": {"city": city}}}]


def generated(n_conversations, *, silent_calls):
    draw = random.Random(0)

    def text():
        return draw.choice(["", "", " ", "\n", "  "]) + " ".join(draw.choices(WORDS, k=draw.choice([0, 1, 3, 12])))

    for _ in range(n_conversations):
        messages, has_tools = [{"role": "system", "content": text()}] * (draw.random() < 0.8), draw.random() < 0.25
        for _ in range(draw.randint(1, 3)):
            messages.append({"role": "user", "content": text()})
            if has_tools:
                content = text() + ("" if silent_calls else "Looking.")
                messages.append({"role": "assistant", "content": content, "tool_calls": call(text())})
                messages.append({"role": "tool", "content": text()})
            messages.append({"role": "assistant", "content": text()})
        yield {"messages": messages} | ({"tools": TOOLS} if has_tools else {})


def to_the_end_token(ids, mask, end):
    """TRL's training templates also learn the line end after a turn's end token."""
    return [int(flag and (at == 0 or ids[at - 1] != end)) for at, flag in enumerate(mask)]


@pytest.mark.parametrize(
    ("name", "template", "judge"),
    [
        (SMOLLM3, None, None),
        (SMOLLM2, None, "smollm2_training"),
        (SMOLLM3, "qwen2_5", "qwen2_5_training"),  # Neither model's own template writes tool calls.
        (SMOLLM2, "qwen2_5", "qwen2_5_training"),
    ],
)
def test_ids_and_masks_are_those_of_transformers(project, name, template, judge):
    records = list(generated(500, silent_calls=bool(template)))
    given = f'chat_template = "{TEMPLATES / template}.jinja"' if template else ""
    project.configure(f'[tokenizer]\nload = "{name}"\nlossy = true\n{given}\n[adaptive]\nenabled = false')
    project.write({"chat.jsonl": "\n".join(map(json.dumps, records))}).build()
    # AutoTokenizer would put GPT-2's rules for words in place of those in SmolLM2's tokenizer.json.
    file, peer = tok_assets.open(project.out / "tokens/chat.h5"), PreTrainedTokenizerFast.from_pretrained(name)
    assert len(file) == len(records) and file.bos == -1
    options = {"return_dict": True, "return_assistant_tokens_mask": True}
    options["chat_template"] = judge and (TEMPLATES / f"{judge}.jinja").read_text()
    for number, record in enumerate(records):
        source = re.sub(r"strftime_now\(.*?\)", '"01 January 2027"', options["chat_template"] or peer.chat_template)
        theirs = peer.apply_chat_template(
            record["messages"], tools=record.get("tools"), **options | {"chat_template": source}
        )
        ids, mask = theirs["input_ids"], theirs["assistant_masks"]
        assert file[number].tolist() == ids, record
        expected = to_the_end_token(ids, mask, peer.eos_token_id) if judge else mask
        assert file.learned(number).tolist() == expected, record


PLAIN = [
    {"role": role, "content": content}
    for role, content in zip(["user", "assistant"] * 2, ["Ask one", "Say one", "Ask two", "Say two"], strict=True)
]
WITH_TOOLS = [
    PLAIN[0],
    {"role": "assistant", "content": "", "tool_calls": call("Lima")},
    {"role": "tool", "name": "weather", "tool_call_id": "abcdef123", "content": "Sunny"},
    *PLAIN[1:],
]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def by_transformers(source, conversation):
    """The text, and what is learned of it. A template for images takes content only in parts."""
    in_parts = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in conversation["messages"]]
    source = re.sub(r"strftime_now\((.*?)\)", lambda call: repr(DATE["strftime_now"](call[1].strip("\"'"))), source)
    has_tags = bool(re.search(r"\{%-?\s*generation", source))
    for messages in (conversation["messages"], in_parts):
        options = {"chat_template": source, "return_assistant_tokens_mask": has_tags, **TOKENS}
        try:
            (text,), spans = render_jinja_template([messages], conversation.get("tools"), **options)
        except Exception:
            continue
        if "Say one" in text:
            return text, "".join(text[start:stop] for start, stop in spans[0]) if has_tags else None
    return None, None


def essence(learned):
    """TRL's versions differ among themselves on white space, on empty thoughts and on an end token after the last."""
    return re.sub(r"(?<=<\|end\|>)\s*</s>$|\s|</?think>", "", learned)


def verdicts(path):
    source, training = path.read_text(), path.with_stem(f"{path.stem}_training")
    for conversation in {"messages": PLAIN}, {"messages": WITH_TOOLS, "tools": TOOLS}:
        try:
            options = ChatOptions(source, source, json.dumps(TOKENS).encode(), "2027-01-01", "assistant", "")
            stretches = Renderer(options).stretches(conversation)
        except tok_assets.UserError as error:
            assert "chat_template" in str(error)
            yield "refused"
            continue
        learned, (text, tagged) = "".join(stretches[1::2]), by_transformers(source, conversation)
        judged = by_transformers(training.read_text(), conversation) if training.exists() else (None, None)
        is_right = text in (None, "".join(stretches))  # For some, only our form of a call's arguments can be rendered.
        if tagged is not None:
            is_right &= learned == tagged
        else:
            is_right &= not re.search("Ask|Sunny", learned) and learned.count("Say") == 2
            is_right &= "Lima" in learned or "Lima" not in "".join(stretches)
            is_right &= all(re.search(r"[>\]]$", turn) is not None for turn in stretches[1::2])
            if judged[0] is not None:  # Some training versions end the last turn with the same token as the others.
                ours = learned if judged[0] == text else learned.replace("</s>", "<|im_end|>")
                theirs = judged[1] if judged[0] == text else judged[1].replace("</s>", "<|im_end|>")
                is_right &= essence(ours) == essence(theirs)
        yield "right" if is_right else f"{path.stem} learns {stretches[1::2]}, and for TRL {judged[1]!r}"


@pytest.mark.slow
def test_each_stock_template_gives_the_right_mask_or_a_refusal():
    stock = [path for path in sorted(TEMPLATES.glob("*.jinja")) if not path.stem.endswith("_training")]
    plain, with_tools = map(Counter, zip(*map(verdicts, stock), strict=True))
    print(plain, with_tools)
    assert {*plain, *with_tools} == {"right", "refused"}
    assert plain["right"] >= 105 and with_tools["right"] >= 60


@pytest.mark.slow
def test_the_example_learns(tmp_path):
    folder = shutil.copytree(
        REPOSITORY / "examples/conversations", tmp_path / "x", ignore=shutil.ignore_patterns("data")
    )
    done = subprocess.run(
        [sys.executable, folder / "fine_tune.py"],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr
    first, last = np.array(re.search(r"from ([\d.]+) to ([\d.]+)\.", done.stdout).groups(), float)
    assert last < first - 2
    saved = AutoTokenizer.from_pretrained(folder / "data/build")
    messages = json.loads((folder / "chat.jsonl").read_text().splitlines()[0])["messages"]
    ids = saved.apply_chat_template(messages, return_dict=True)["input_ids"]
    assert tok_assets.open(folder / "data/build/tokens/chat.h5")[0].tolist() == ids

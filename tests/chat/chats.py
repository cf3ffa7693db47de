"""Conversations, and a chat tokenizer whose ids are bytes, so that a test can read its arrays by eye."""

import json

from support import byte_tokenizer

from tok_assets.tokenizer.spec import special_token

START, END = 257, 258
CHATML = """{% for message in messages %}
{{- '<|im_start|>' + message.role + '\n' + message.content | default('') }}
{%- for call in message.tool_calls or [] %}{{ call.function.name }}({{ call.function.arguments | tojson }}){% endfor %}
{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
TAGGED = """{% for message in messages %}{{ message.role[0] }}:
{%- if message.role == 'assistant' %}{% generation %}{{ message.content }};{% endgeneration %}
{%- else %}{{ message.content }};{% endif %}{% endfor %}"""


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def lines(*records):
    """JSON Lines. A list is a record's messages."""
    return "".join(json.dumps({"messages": each} if isinstance(each, list) else each) + "\n" for each in records)


def pairs(n_conversations):
    return lines(
        *([user(f"q{n}" + "?" * (n % 7)), assistant(f"a{n}" + "!" * (n % 11))] for n in range(n_conversations))
    )


def with_chat(project, template=CHATML, more="", spec=None, **read):
    """`more` goes on with [tokenizer], and may begin other tables."""
    spec = spec or byte_tokenizer()
    spec["added_tokens"] += [special_token("<|im_start|>", START), special_token("<|im_end|>", END)]
    (project.root / "chat.json").write_text(json.dumps(spec))
    (project.root / "chat.jinja").write_text(template)
    return project.configure(f'[tokenizer]\nload = "chat.json"\nchat_template = "chat.jinja"\n{more}', **read)


def spelled(ids, learned):
    """Ids as text, with angle quotes for the special tokens and brackets around what is learned."""
    data, was_learned = b"", False
    for token_id, is_learned in zip([*ids, None], [*learned, False], strict=True):
        data += {(False, True): b"[", (True, False): b"]"}.get((bool(was_learned), bool(is_learned)), b"")
        if token_id is not None:
            data += bytes([token_id]) if token_id < 256 else "§‹›"[token_id - 256].encode()
        was_learned = is_learned
    return data.decode()


def stored(project, name="chat"):
    """Each conversation of a tokens file, read by plain h5py."""
    file = project.read(f"tokens/{name}.h5")
    spans = zip(file["docs"] + 1, [*file["docs"][1:], None], strict=True)
    return [spelled(file["tokens"][start:stop].tolist(), file["mask"][start:stop]) for start, stop in spans]

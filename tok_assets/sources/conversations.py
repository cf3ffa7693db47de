"""Records that are conversations. Every known shape becomes OpenAI's messages, and is stored as one document.

That document is `MARK` and then JSON: `messages`, with `tools` and `variables` if the record has any. So hashes,
parts and `dedup` treat conversations like text, and changing the chat template reads no source again.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from tok_assets.errors import listing
from tok_assets.sources.documents import Batch
from tok_assets.sources.settings import ReadSettings
from tok_assets.sources.state import Reading

MARK = "\ufffe".encode()  # A noncharacter, so no real text starts with it.
MAX_CONVERSATION_BYTES = 32 << 20  # A conversation is rendered and encoded whole.

Message = dict[str, Any]

# The fields that make a record a conversation, in the order in which they are tried.
SHAPES = (("messages",), ("conversations",), ("prompt", "completion"), ("instruction", "output"))
OTHER_FIELDS = ("input", "history", "system", "tools", "chat_template_kwargs")

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")}
_ROLES |= {"human": "user"} | dict.fromkeys(("function", "observation", "ipython"), "tool")
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "bot", "model", "function_call"), "assistant")
_MESSAGES_AS_TEXT = re.compile(r'\[\s*\{\s*"(role|content)"\s*:')
_REPAIR = "Repair or remove the record."


class _NoConversation(Exception):
    """A record is no usable conversation. The arguments are the cause and the fix."""


def is_conversation(text: bytes) -> bool:
    return text.startswith(MARK + b'{"messages":')


def parse(text: bytes) -> dict[str, Any]:
    """The conversation that a stored document holds."""
    return msgspec.json.decode(memoryview(text)[len(MARK) :])


def words_of(text: bytes) -> bytes:
    """What a conversation's messages say, for whatever looks at words. Any other document is returned as it is."""
    if is_conversation(text):
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):  # A text can imitate one.
            return "\n\n".join(filter(None, map(text_of, parse(text)["messages"]))).encode()
    return text


def text_of(message: Message) -> str:
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def learned_turns(messages: list[Message], train_on: str) -> list[bool]:
    """For each of the assistant's messages, whether it is to be learned. OpenAI's `"weight": 0` rules one out."""
    turns = [message.get("weight") != 0 for message in messages if message["role"] == "assistant"]
    return [False] * (len(turns) - 1) + turns[-1:] if train_on == "last" else turns


def chat_fields(present: Collection[str], settings: ReadSettings) -> tuple[str, ...]:
    """The fields that hold the conversation of a record with these fields. There are none if the record is text."""
    if named := settings.chat_field:
        return (named,) if isinstance(named, str) else named
    if settings.text_field != "text" or settings.join_rows or "text" in present:
        return ()
    for shape in SHAPES:
        if shape[0] in present and shape[-1] in present:
            return shape
    return ()


def batch_of(records: Iterable[tuple[int, dict[str, Any]]], fields: tuple[str, ...], reading: Reading) -> Batch:
    """The conversations in a table's rows, each of which comes with its line."""
    stored = {line: text for line, record in records if (text := document_of(record, fields, line, reading))}
    return reading.batch([*stored.values()], [*stored])


def document_of(record: Any, fields: tuple[str, ...], line: int, reading: Reading, advice: str = "") -> bytes | None:
    """The document to store. It is None for a record that is bad or has nothing to learn, which is then reported."""
    try:
        conversation = _conversation(record, fields)
        if len(document := MARK + msgspec.json.encode(conversation)) > MAX_CONVERSATION_BYTES:
            raise _NoConversation(f"a conversation of over {MAX_CONVERSATION_BYTES >> 20} MiB", "Divide or remove it.")
    except _NoConversation as error:
        reading.reject_record(line, error.args[0], advice + error.args[1])
        return None
    except RecursionError:
        reading.reject_record(line, "a conversation that is nested too deeply", _REPAIR)
        return None
    messages, train_on = conversation["messages"], reading.settings.train_on
    if not (messages if train_on == "all" else any(learned_turns(messages, train_on))):
        reading.pass_over(reading.file, "nothing to learn: it has no answer", line, counted_as="nothing to learn")
        return None
    reading.tally["conversations"] += 1
    if any("tool_calls" in message for message in messages):
        reading.tally["with tool calls"] += 1
    return document


def may_be_messages(cell: object) -> bool:
    """A table of one column is text, whatever its name, unless the column holds lists of objects."""
    return isinstance(cell, list) or (isinstance(cell, str) and re.match(r"\s*\[\s*\{", cell) is not None)


def _conversation(record: dict[str, Any], fields: tuple[str, ...]) -> dict[str, Any]:
    values = [_field(record, name) for name in fields]
    if len(fields) == 1:
        messages = _messages(_unpacked(values[0], fields[0], list), fields[0])
    else:
        if all(isinstance(value, str) and _MESSAGES_AS_TEXT.match(value) for value in values):
            values = [_unpacked(value, name, list) for value, name in zip(values, fields, strict=True)]
        question, answer = values
        if fields[0] == "instruction" and (more := record.get("input")):
            question = f"{_string(question, fields[0])}\n\n{_string(more, 'input')}" if question else more
        messages = [*_history(record), *_side(question, fields[0], "user")]
        if isinstance(question, list):  # The answers inside a prompt are context.
            messages = [each | {"weight": 0} if each["role"] == "assistant" else each for each in messages]
        messages += [] if answer is None else _side(answer, fields[1], "assistant")
    if (system := record.get("system")) and messages:
        if messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": _string(system, "system")})
        elif _string(system, "system").strip() not in text_of(messages[0]):
            raise _NoConversation("'system' differs from the conversation's own system message", "Keep one of them.")
    conversation: dict[str, Any] = {"messages": messages}
    if tools := _unpacked(record.get("tools"), "tools", list):
        conversation["tools"] = [_unpacked(tool, "tools", dict) for tool in tools]
    if variables := _unpacked(record.get("chat_template_kwargs"), "chat_template_kwargs", dict):
        conversation["variables"] = variables
    return conversation


def _field(record: dict[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    value: Any = record
    for key in name.split("."):
        if not isinstance(value, dict) or key not in value:
            cause = f"no field {name!r} (it has {listing(f'{key!r:.60}' for key in record) or 'none'})"
            raise _NoConversation(cause, "Set chat_field to the list of messages, or to a question and its answer.")
        value = value[key]
    return value


def _unpacked(value: Any, name: str, kind: type[Any]) -> Any:
    """A list or an object. A table's cell holds it as JSON text."""
    if isinstance(value, kind):
        return value
    if value is None or value == "":
        return kind()
    try:
        return msgspec.json.decode(value, type=kind)
    except (TypeError, ValueError, RecursionError):
        wanted = "a list" if kind is list else "an object"
        raise _NoConversation(f"{name!r} holds {value!r:.40}, not {wanted}", f"Write it as JSON. {_REPAIR}") from None


def _string(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise _NoConversation(f"{name!r} holds {value!r:.40}, not a string", _REPAIR)
    return value


def _side(value: Any, name: str, role: str) -> list[Message]:
    return _messages(value, name) if isinstance(value, list) else [{"role": role, "content": _string(value, name)}]


def _history(record: dict[str, Any]) -> Iterator[Message]:
    """Alpaca's earlier turns."""
    for pair in _unpacked(record.get("history"), "history", list):
        if not isinstance(pair, list) or len(pair) != 2:
            raise _NoConversation("'history' holds something other than pairs of a question and its answer", _REPAIR)
        yield from (*_side(pair[0], "history", "user"), *_side(pair[1], "history", "assistant"))


def _messages(items: list[Any], name: str) -> list[Message]:
    messages = []
    for number, item in enumerate(items, 1):
        is_plain = type(item) is dict and len(item) == 2 and type(item.get("content")) is str
        if is_plain and item.get("role") in ("user", "assistant", "system"):
            messages.append({"role": item["role"], "content": item["content"]})
        else:
            messages.append(_message(item, f"message {number} of {name!r}"))
    return messages


def _message(item: Any, place: str) -> Message:
    """Keys that are not known here, such as `reasoning_content`, are kept for the template."""
    if not isinstance(item, dict):
        raise _NoConversation(f"{place} is {item!r:.40}, not an object with a role and content", _REPAIR)
    rest = {key: value for key, value in item.items() if value is not None}
    speaker, content = rest.pop("role", None) or rest.pop("from", None), rest.pop("content", rest.pop("value", None))
    if not isinstance(speaker, str) or not (role := _ROLES.get(speaker.lower())):
        raise _NoConversation(f"{place} has the role {speaker!r:.40}", "Use system, user, assistant or tool.")
    calls = _unpacked(rest.pop("tool_calls", None), "tool_calls", list)
    if speaker == "function_call":  # ShareGPT writes calls as JSON text.
        is_list = isinstance(content, str) and content.lstrip().startswith("[")
        calls, content = _unpacked(content, place, list) if is_list else [_unpacked(content, place, dict)], None
    elif "function_call" in rest:
        calls = [_unpacked(rest.pop("function_call"), place, dict)]
    if calls:
        rest["tool_calls"] = [_call(call, place) for call in calls]
    if content is None and not calls:
        raise _NoConversation(f"{place} has no content", _REPAIR)
    if rest.get("weight", 1) not in (0, 1):
        raise _NoConversation(f"{place} has the weight {rest['weight']!r:.40}", "Use 0 or 1.")
    if isinstance(content, list):
        content = [_part(part, place) for part in content]
    elif content is not None:
        _string(content, place)
    return {"role": role} | ({} if content is None else {"content": content}) | rest


def _call(call: Any, place: str) -> dict[str, Any]:
    match call:
        case {"function": {"name": str()}}:
            return call
        case {"name": str()}:
            function = {key: value for key, value in call.items() if key not in ("id", "type")}
            return {"type": "function", "function": function} | ({"id": call["id"]} if "id" in call else {})
    raise _NoConversation(f"{place} has a tool call without a function's name", _REPAIR)


def _part(part: Any, place: str) -> dict[str, str]:
    match part:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return {"type": "text", "text": text}
    kind = part.get("type") if isinstance(part, dict) else part
    raise _NoConversation(f"{place} has a part that is no text ({kind!r:.40})", "Remove the part or the record.")

"""One chat template, and the form in which it takes messages.

Given another form, many templates write nothing, or Python's spelling of a list, or JSON twice over. So made-up
conversations find out what this one takes.
"""

import contextlib
import functools
import json
import re
from typing import Any

import msgspec

from tok_assets.sources.conversations import Message, text_of
from tok_assets.tokenizer.chat.sandbox import ChatError, compiled, without_marks

Conversation = dict[str, Any]

# The texts of the made-up conversations. No template has them.
QUESTION, ANSWER, FUNCTION, RESULT = "Qzquestion", "Qzanswer", "qzfunction", "Qzresult"
ASKS: Message = {"role": "user", "content": QUESTION}
ANSWERS: Message = {"role": "assistant", "content": ANSWER}
REPORTS: Message = {"role": "tool", "name": FUNCTION, "tool_call_id": "call12345", "content": RESULT}
_PARAMETERS = {"type": "object", "properties": {"qzkey": {"type": "string", "description": "A key."}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Look.", "parameters": _PARAMETERS}}]
_ARGUMENTS = {"qzkey": "qzvalue"}
_ERASES = re.compile(r"""replace\(\s*(["'])([^"'\\]+)\1\s*,\s*(?:""|'')""")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def calls(arguments: object = _ARGUMENTS) -> Message:
    """A made-up tool call."""
    call = {"id": "call12345", "type": "function", "function": {"name": FUNCTION, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def _in_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]} if "content" in message else message


class Template:
    def __init__(self, source: str, date: str, variables: dict[str, Any]) -> None:
        self._source, self._date, self.variables = source, date, variables
        self._defaults = {"tools": None, "documents": None} | variables
        self.has_tags = bool(re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source))
        self.erased = [text for _, text in _ERASES.findall(source)]  # What it takes out of messages.
        self._probe = compiled(source, date, marks_turns=not self.has_tags)
        self._takes_parts = functools.cache(self._probe_parts)

    def render(self, conversation: Conversation, *, marks_turns: bool = False, prompts: bool = False) -> str:
        """The text with its marks. With `prompts`, it ends as it does when the model is to answer."""
        messages = conversation["messages"]
        if not (self._takes_strings and all(len(m) == 2 and type(m.get("content")) is str for m in messages)):
            messages = [self._adapted(message) for message in messages]
        variables = self._defaults | {"messages": messages, "add_generation_prompt": prompts}
        if len(conversation) > 1:
            own = {"messages": messages, "add_generation_prompt": prompts}
            own |= {"tools": conversation["tools"]} if "tools" in conversation else {}
            variables |= conversation.get("variables", {}) | own
        return compiled(self._source, self._date, marks_turns=marks_turns)(variables)

    def with_adapted_calls(self, conversation: Conversation) -> Conversation:
        """The conversation with its calls' arguments in the form in which the template gets them."""
        messages = [
            each | {"tool_calls": [*map(self._adapted_call, each["tool_calls"])]} if "tool_calls" in each else each
            for each in conversation["messages"]
        ]
        return conversation | {"messages": messages}

    @functools.cached_property
    def writes_tool_calls(self) -> bool:
        return FUNCTION in self._tried(self._call) or FUNCTION in self._tried(calls())

    def _adapted(self, message: Message) -> Message:
        message = dict(message)
        if "tool_calls" in message:
            if not self.writes_tool_calls and not text_of(message).strip():
                raise ChatError(
                    "The chat template writes no tool calls, so this one would be an empty answer. Set [tokenizer] "
                    "chat_template to a template that does, or write the call into the message's content."
                )
            message["tool_calls"] = [self._adapted_call(call) for call in message["tool_calls"]]
            if "content" not in message and self._needs_content:
                message["content"] = ""
        if isinstance(content := message.get("content"), list):
            keeps_parts = not self._takes_strings or self._takes_parts(message["role"])
            message["content"] = content if keeps_parts else text_of(message)
        elif not self._takes_strings:
            message = _in_parts(message)
        # Templates differ in their name for the model's reasoning, so transformers gives it under two.
        if (reasoning := next((message[key] for key in _REASONING_KEYS if key in message), None)) is not None:
            message = {"thinking": reasoning} | message | {"reasoning_content": reasoning}
        return message

    def _adapted_call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments, forms = call["function"].get("arguments"), self._argument_forms
        if isinstance(arguments, str) and forms == {dict}:
            with contextlib.suppress(ValueError):  # What is no JSON goes to the template as it is.
                msgspec.json.encode(parsed := json.loads(arguments or "{}"))  # A lone surrogate could pass for a mark.
                arguments = parsed
        elif isinstance(arguments, dict) and forms == {str}:
            arguments = json.dumps(arguments, ensure_ascii=False)
        return call if arguments is None else call | {"function": call["function"] | {"arguments": arguments}}

    @functools.cached_property
    def _takes_strings(self) -> bool:
        in_parts = [_in_parts(ASKS), _in_parts(ANSWERS)]
        return ANSWER in self._written([ASKS, ANSWERS]) or ANSWER not in self._written(in_parts)

    def _probe_parts(self, role: str) -> bool:
        """Whether the template writes the text of a message of this role whose content is a list."""
        parts = [{"type": "text", "text": text} for text in ("Qzfirst", "Qzsecond")]
        message: Message = {"role": role, "content": parts}
        turns = {"user": [message], "assistant": [ASKS, message], "tool": [ASKS, self._call, REPORTS | message]}
        text = self._written(turns.get(role, [message, ASKS]))
        return "Qzfirst" in text and "Qzsecond" in text and not re.search("""text['"]: ['"]Qzfirst""", text)

    @property
    def _call(self) -> Message:
        return calls(json.dumps(_ARGUMENTS) if self._argument_forms == {str} else _ARGUMENTS) | {"content": ""}

    @functools.cached_property
    def _argument_forms(self) -> set[type]:
        """Whether a call's arguments are written rightly if they are a dict, and if they are JSON text."""
        as_dict, as_text = (self._tried(calls(form) | {"content": ""}) for form in (_ARGUMENTS, json.dumps(_ARGUMENTS)))
        is_right = {
            dict: "qzvalue" in as_dict and "'qzvalue'" not in as_dict,
            str: "qzvalue" in as_text and '\\"qzvalue' not in as_text,
        }
        return {form for form in is_right if is_right[form]}

    @functools.cached_property
    def _needs_content(self) -> bool:
        return not self._tried({key: value for key, value in self._call.items() if key != "content"})

    def _tried(self, answer: Message) -> str:
        return self._written([ASKS, answer] if self._takes_strings else [_in_parts(ASKS), _in_parts(answer)])

    def _written(self, messages: list[Message]) -> str:
        """The text of these messages as they are, or "" if the template fails."""
        variables = self._defaults | {"messages": messages, "add_generation_prompt": False}
        try:
            return without_marks(self._probe(variables))
        except ChatError:
            return ""

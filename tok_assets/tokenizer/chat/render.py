"""From a conversation to its text, in stretches that are by turns not learned and learned."""

import functools
from typing import Any

import msgspec

from tok_assets.sources.conversations import learned_turns
from tok_assets.tokenizer.chat.options import ChatOptions
from tok_assets.tokenizer.chat.sandbox import TAG, ChatError
from tok_assets.tokenizer.chat.template import ANSWERS, ASKS, Conversation, Template
from tok_assets.tokenizer.chat.turns import TurnFinder, rounds, uncertain


class Renderer:
    def __init__(self, options: ChatOptions) -> None:
        variables = msgspec.json.decode(options.variables)
        self._options, self.start_token = options, options.start_token
        self.template = Template(options.template, options.date, variables)
        self.tool_template = Template(options.tool_template, options.date, variables)
        self.erased = [*dict.fromkeys([*self.template.erased, *self.tool_template.erased])]
        self._finders: dict[Any, TurnFinder] = {}

    @functools.cached_property
    def writes_start_token(self) -> bool:
        return bool(self.start_token) and self.text({"messages": [ASKS, ANSWERS]}).startswith(self.start_token)

    def text(self, conversation: Conversation) -> str:
        return self.template_for(conversation).render(conversation).replace(TAG, "")

    def stretches(self, conversation: Conversation) -> list[str]:
        """The first stretch is not learned, the second is, and so on. Their number is odd, and any may be empty."""
        if self._options.train_on == "all":
            if not (text := self.text(conversation)):
                raise ChatError("The chat template writes nothing for it. Remove it, or change the template.")
            return ["", text, ""]
        template = self.template_for(conversation)
        wanted = learned_turns(conversation["messages"], self._options.train_on)
        is_told = template.has_tags and all(wanted)
        text = template.render(conversation) if is_told else self._by_turns(template, conversation, wanted)
        stretches = text.split(TAG)
        if len(stretches) % 2 == 0:
            raise uncertain("one of the template's {% generation %} tags is not closed in its turn")
        if not any(stretches[1::2]):
            raise ChatError("The template's {% generation %} tags hold nothing of it. Remove it, or change them.")
        return stretches

    def template_for(self, conversation: Conversation) -> Template:
        return self.tool_template if "tools" in conversation else self.template

    def _by_turns(self, template: Template, conversation: Conversation, wanted: list[bool]) -> str:
        """The text, with tags around those of the assistant's turns that are wanted."""
        finder = None if template.has_tags else self._finder(template, conversation)
        pieces, places = rounds(template.render(conversation, marks_turns=True))
        if len(places) != len(wanted):
            raise uncertain(f"the template writes {len(places)} turns for the assistant's {len(wanted)} messages")
        if finder is None:  # Tags that follow a turn, as around a last end token, go with that turn.
            for first, beyond, is_wanted in zip([0, *places], [*places, len(pieces)], [False, *wanted], strict=True):
                if not is_wanted:
                    pieces[first:beyond] = [piece.replace(TAG, "") for piece in pieces[first:beyond]]
            return "".join(pieces)
        turns, follows_tool = zip(places, wanted, strict=True), False
        for message in conversation["messages"]:
            if message["role"] == "assistant":
                at, is_wanted = next(turns)
                if is_wanted:
                    pieces[at] = finder.tagged(pieces[at], has_calls="tool_calls" in message, follows_tool=follows_tool)
            follows_tool = message["role"] == "tool"
        return "".join(pieces)

    def _finder(self, template: Template, conversation: Conversation) -> TurnFinder:
        switches = {name: value for name, value in conversation.get("variables", {}).items() if type(value) is bool}
        if (key := (template, *switches.items())) not in self._finders:
            self._finders[key] = TurnFinder(template, switches)
        return self._finders[key]


@functools.lru_cache(maxsize=4)
def renderer_for(options: ChatOptions) -> Renderer:
    return Renderer(options)

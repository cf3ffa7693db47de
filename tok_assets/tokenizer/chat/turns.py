"""Finds what the assistant writes, in the text of a template that has no `{% generation %}` tags.

The template marks where each round of its loop over the messages begins, so no message's text can pass for a turn.
An assistant's round is a header, its words, and an end-of-turn token. The header is as much as the template also
writes to prompt for an answer. Made-up conversations show the headers and end tokens, and a round that does not
have them stops the build.
"""

import functools
import itertools
import re
from typing import NamedTuple

from tok_assets.sources.conversations import Message
from tok_assets.tokenizer.chat.sandbox import AFTER, ASSISTANT, TAG, TURN, ChatError, without_marks
from tok_assets.tokenizer.chat.template import (
    ANSWER,
    ANSWERS,
    ASKS,
    FUNCTION,
    QUESTION,
    REPORTS,
    RESULT,
    TOOLS,
    Conversation,
    Template,
    calls,
)

_TOKEN_LIKE = r"<[^<>\s]+>|\[[^\[\]\s]+\]"
_ATOM = re.compile(rf"{_TOKEN_LIKE}|\w+|.", re.DOTALL)  # A header ends between two of these, never inside one.


def uncertain(why: str) -> ChatError:
    return ChatError(
        f"The assistant's tokens cannot be found with certainty: {why}. Set [tokenizer] chat_template to a template "
        'with {% generation %} tags around them, or set train_on = "all".'
    )


class _Shape(NamedTuple):
    """How an assistant's round begins and ends."""

    header: re.Pattern[str]
    endings: dict[str, int]  # Each from the end-of-turn token on, with the number of characters after that token.


def rounds(text: str) -> tuple[list[str], list[int]]:
    """Cut a text at its marks of turns. Return the pieces, and the places of the assistant's among them."""
    first, *marked = text.split(TURN)
    pieces = [first, *(piece[1:] for piece in marked)]
    places = [at for at, piece in enumerate(marked, 1) if piece[:1] == ASSISTANT and pieces[at].strip(f" \n{TAG}")]
    return pieces, places


class TurnFinder:
    def __init__(self, template: Template, variables: dict[str, bool]) -> None:
        """`variables` are a conversation's own switches, such as `enable_thinking`, which can change the header."""
        self._template, self._variables = template, variables
        self._call = calls() if template.writes_tool_calls else ANSWERS
        self._plain = self._shape([ASKS], [ASKS, ANSWERS, ASKS, ANSWERS])

    def tagged(self, text: str, *, has_calls: bool, follows_tool: bool) -> str:
        """An assistant's round, with a `TAG` before and after what is learned."""
        header = (self._after_tool if follows_tool else self._plain).header.match(text)
        body = text.rstrip()
        for ending, n_after in (self._tool_endings if has_calls else self._plain.endings).items():
            if header and body.endswith(ending) and header.end() <= len(body) - len(ending):
                start, stop = header.end(), len(body) - n_after
                return f"{text[:start]}{TAG}{text[start:stop]}{TAG}{text[stop:]}"
        raise uncertain(f"the template {'ends' if header else 'begins'} one of its turns in an unusual way")

    @functools.cached_property
    def _after_tool(self) -> _Shape:
        before = [ASKS, self._call, REPORTS]
        return self._shape(before, [*before, ANSWERS, ASKS, ANSWERS], skip=1)

    @functools.cached_property
    def _tool_endings(self) -> dict[str, int]:
        endings = dict(self._plain.endings)
        for messages in ([ASKS, self._call], [ASKS, self._call, REPORTS, ANSWERS]):
            call = self._assistant_rounds(messages)[0]
            if RESULT in call:
                raise uncertain("the template writes a tool's result inside the assistant's turn")
            if self._template.writes_tool_calls and FUNCTION not in call:
                raise uncertain("the template writes a tool call outside of the assistant's turn")
            if not call.rstrip().endswith(tuple(endings)):
                endings |= self._ending(call.rpartition("qzvalue")[2])
        return endings

    def _shape(self, before: list[Message], whole: list[Message], skip: int = 0) -> _Shape:
        """`whole` goes on from `before` with an answer. Its first `skip` rounds of the assistant are tool calls."""
        prompted = self._render(before, prompts=True)
        answers = self._assistant_rounds(whole)[skip:]
        if any(text.count(ANSWER) != 1 or QUESTION in text or RESULT in text for text in answers):
            raise uncertain("the template does not write each answer in a turn of its own")
        if not (prompt := prompted.rpartition(TURN + AFTER)[2].lstrip()):  # The loop's last round may write it.
            unprompted, prompted = without_marks(self._render(before)), without_marks(prompted)
            prompt = prompted[len(unprompted) :].lstrip() if prompted.startswith(unprompted) else ""
        atoms = _ATOM.findall(prompt)
        openings = [text.partition(ANSWER)[0] for text in (answers[:1] if skip else answers)]
        n_required = min(_n_shared(atoms, _ATOM.findall(opening.lstrip())) for opening in openings)
        if not n_required and not _is_headless(openings[0]):
            raise uncertain("the template's prompt for an answer is not how it begins an answer")
        required = r"\s*" * bool(n_required) + re.escape("".join(atoms[:n_required]))
        optional = "".join(f"(?:{re.escape(atom)}" for atom in atoms[n_required:]) + ")?" * len(atoms[n_required:])
        endings = [self._ending(text.partition(ANSWER)[2]) for text in answers]
        return _Shape(re.compile(required + optional), {key: each[key] for each in endings for key in each})

    def _ending(self, tail: str) -> dict[str, int]:
        """Find the end-of-turn token in what follows the assistant's words."""
        tail, end = tail.rstrip(), self._template.variables.get("eos_token")
        if not (isinstance(end, str) and end and end in tail):
            end = next(iter(re.findall(f"(?:{_TOKEN_LIKE})$", tail)), None)
            # A round can also end with what opens the next one. That then stands before the first question too.
            opening = without_marks(self._render([ASKS, ANSWERS])).partition(QUESTION)[0].rstrip()
            if end is None or opening.endswith(end) or end == self._template.variables.get("bos_token"):
                raise uncertain("the template writes no end-of-turn token after an answer")
        ending = tail[tail.rindex(end) :]
        return {ending: len(ending) - len(end)}

    def _assistant_rounds(self, messages: list[Message]) -> list[str]:
        pieces, places = rounds(self._render(messages))
        if len(places) != sum(message["role"] == "assistant" for message in messages):
            raise uncertain("the template does not write its turns one by one, in a loop over the messages")
        return [pieces[at] for at in places]

    def _render(self, messages: list[Message], *, prompts: bool = False) -> str:
        conversation: Conversation = {"messages": messages, "variables": self._variables}
        conversation |= {"tools": TOOLS} if any("tool_calls" in message for message in messages) else {}
        return self._template.render(conversation, marks_turns=True, prompts=prompts)


def _n_shared(first: list[str], second: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _is_headless(opening: str) -> bool:
    """Whether what stands before an answer is certainly no header: it has only tokens, and none names the speaker."""
    return not re.sub(rf"{_TOKEN_LIKE}|\s", "", opening) and not re.search("(?i)assistant|model|bot", opening)

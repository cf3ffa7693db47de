"""Runs a chat template as transformers does, in jinja2's sandbox, and lets it mark places in what it writes.

The marks are lone surrogates, which no message can hold, since messages come from UTF-8.
"""

import datetime
import functools
import json
import re
from collections.abc import Callable, Iterator
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tok_assets.errors import UserError

TAG = "\ud800"  # It stands before and after each stretch of text that is to be learned.
TURN = "\ud801"  # It stands wherever a loop over the messages moves on. One of the next three letters follows it.
ASSISTANT, OTHER, AFTER = "a", "o", "e"

Render = Callable[[dict[str, Any]], str]

_DICT_ATTRIBUTES = frozenset(dir(dict))
_TEXT_METHODS = frozenset(("strip", "lstrip", "rstrip", "replace", "split", "startswith", "endswith"))
_JINJAS_OWN = frozenset(("_loop_vars", "_block_vars"))  # Jinja adds these arguments to a call.
_CAPTURING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


class ChatError(UserError):
    """A conversation cannot be rendered or masked. `number` is its place in its batch, if it is to blame."""

    number: int | None = None


class _Sandbox(ImmutableSandboxedEnvironment):
    """It has no loader, so a template can include no file. The short cuts allow only what the sandbox allows."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        if type(obj) is str and attribute in _TEXT_METHODS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **named: Any) -> Any:
        is_method = type(function) is BuiltinMethodType and type(function.__self__) is str
        if is_method and function.__name__ in _TEXT_METHODS and named.keys() <= _JINJAS_OWN:
            return function(*args)
        return super().call(context, function, *args, **named)


class _Dict:
    """It stands in for `dict`, through which a template could call the methods that change one."""

    fromkeys = dict.fromkeys

    def __call__(self, /, *pairs: Any, **more: Any) -> dict[Any, Any]:
        return dict(*pairs, **more)


class _GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope([_writes(TAG), *body, _writes(TAG)], lineno=line)


@functools.lru_cache(maxsize=8)
def compiled(source: str, date: str, *, marks_turns: bool = False) -> Render:
    """The result takes the template's variables. `date` is what the template takes for today."""
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
    sandbox.filters |= {"tojson": _to_json, "turn_mark": _turn_mark}
    del sandbox.filters["random"], sandbox.globals["lipsum"]  # With these, builds would not repeat.
    shared = sandbox.globals | {
        "raise_exception": _raise,
        "strftime_now": functools.lru_cache(datetime.datetime.fromisoformat(date).strftime),
        "namespace": _namespace,
        "dict": _Dict(),
    }
    try:
        tree = sandbox.parse(source)
        _refuse_private([target.attr for target in tree.find_all(nodes.NSRef)])
        if marks_turns:
            _mark_turns(tree)
        template = sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
    except (jinja2.TemplateError, SyntaxError, ValueError, RecursionError) as error:
        line = f", in line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise ChatError(f"The chat template is not valid{line}: {error}. Check [tokenizer] chat_template.") from None

    def render(variables: dict[str, Any]) -> str:
        try:
            return "".join(template.root_render_func(Context(sandbox, shared | variables, None, template.blocks)))
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ChatError(
                f"The chat template fails ({error!s:.300}). Change the conversation, or [tokenizer] chat_template."
            ) from None

    return render


def without_marks(text: str) -> str:
    return re.sub(f"{TAG}|{TURN}.", "", text)


def _mark_turns(parent: nodes.Node) -> None:
    """Make each outermost loop that writes text mark its rounds. Captured text is left alone: it may be tested."""
    for _, body in parent.iter_fields(only=("body", "elif_", "else_")):
        for node in list(body):
            if isinstance(node, nodes.For) and any(_outputs(node)):
                if isinstance(node.target, nodes.Name):
                    mark = nodes.Filter(nodes.Name(node.target.name, "load"), "turn_mark", [], [], None, None, lineno=1)
                    node.body.insert(0, nodes.Output([mark], lineno=1))
                    body.insert(next(at for at, each in enumerate(body) if each is node) + 1, _writes(TURN + AFTER))
            elif not isinstance(node, _CAPTURING):
                _mark_turns(node)


def _outputs(parent: nodes.Node) -> Iterator[nodes.Output]:
    for node in parent.iter_child_nodes():
        if isinstance(node, nodes.Output):
            yield node
        elif not isinstance(node, nodes.Macro | nodes.AssignBlock):
            yield from _outputs(node)


def _writes(mark: str) -> nodes.Output:
    return nodes.Output([nodes.TemplateData(mark)], lineno=1)


def _turn_mark(item: object) -> str:
    if not isinstance(item, dict) or "role" not in item:
        return ""
    return TURN + (ASSISTANT if item["role"] == "assistant" else OTHER)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter would sort keys and escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _namespace(*pairs: Any, **more: Any) -> Namespace:
    _refuse_private(list(values := dict(*pairs, **more)))
    return Namespace(values)


def _refuse_private(names: list[Any]) -> None:
    """Libraries call attributes such as `__html__` themselves, outside of the sandbox."""
    if any(str(name).startswith("_") for name in names):
        raise SecurityError("a name in a namespace may not start with an underscore")

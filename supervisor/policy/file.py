"""Parses and checks a policy file. Every complaint names the file and the line."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml
from msgspec import inspect
from yaml.reader import ReaderError

from ..canonical import ActionError, canonicalise
from ..schema import MEANINGS
from . import SIZES, Loaded, with_profiles
from .amounts import in_bytes
from .checks import closest, problems
from .reading import PolicyError
from .schema import Policy

# Counted with aliases written out, so that a few lines cannot stand for a billion.
MAX_VALUES = 50_000
TOO_MANY = f"the policy holds more than {MAX_VALUES} values"
TEXT = "tag:yaml.org,2002:str"
MERGE = "tag:yaml.org,2002:merge"
# YAML has these, and the log's JSON does not.
NOT_JSON = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:binary")
FORMS = {"array": "a list", "object": "a mapping", "str": "text", "null": "nothing"}
HINTS = {" alias": ". Put text that starts with * in quotes", "'\\t'": ". Use spaces, not tabs"}
NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# YAML 1.1 reads 010 as 8, 0x10 as 16, and 1:30 as 90.
NOT_DECIMAL = re.compile(r"[-+]?(0[\d_]+|0[xb].*|.*:.*)")
ANY = inspect.AnyType()


def parse_policy(name: str, data: bytes, lines: bool = True) -> Loaded:
    """Without `lines`, the text is one that the user never saw."""
    return with_profiles(parse_document(name, data, lines))


def parse_document(name: str, data: bytes, lines: bool = True) -> Loaded:
    try:
        document = Document(name, data, lines)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = next((hint for sign, hint in HINTS.items() if sign in cause), "")
        raise PolicyError(f"{name}:{line}: not valid YAML: {cause}{hint}") from error
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise PolicyError(f"{name}:{line}: not valid text. Save the file as UTF-8") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise PolicyError(f"{name}: not valid YAML: {cause}") from error
    except RecursionError as error:
        raise PolicyError(f"{name}: the policy is nested too deeply, or holds itself") from error
    return Loaded(document.policy, origins=document.origins)


def in_words(error: msgspec.ValidationError) -> tuple[str, str]:
    """The place of a validation error, and its cause."""
    cause, _, where = str(error).partition(" - at ")
    cause = re.sub(r"\b(array|object|str|null)\b(?=[ |]*[\w |]*`)", lambda m: FORMS[m[1]], cause)
    cause = cause.replace(" | ", " or ")
    for pattern, meaning in MEANINGS.items():
        cause = cause.replace(f"`text` matching regex {pattern!r}", meaning)
    cause = cause if "field" in cause else cause.replace("`", "")
    return where.rpartition(" in ")[2].strip("`") or "$", cause[0].lower() + cause[1:]


class Loader(yaml.SafeLoader):
    """Gives up early on too many values, and names the line of one that does not fit its tag."""

    count = 0

    def spend(self, count: int, node: yaml.Node | None) -> None:
        self.count += count
        if node and self.count > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=TOO_MANY, problem_mark=node.start_mark)

    def check_printable(self, data: str) -> None:
        if found := self.NON_PRINTABLE.search(data):
            mark = yaml.Mark("", 0, data.count("\n", 0, found.start()), 0, None, 0)
            problem = f"it holds the control character U+{ord(found[0]):04X}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

    def scan_to_next_token(self) -> None:
        """YAML allows a tab wherever it does not indent. PyYAML allows none."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            ahead = self.count_blanks()
            is_last = self.peek(ahead) in "#\r\n\0"
            if self.allow_simple_key and not (self.flow_level or is_last):
                return
            self.forward(ahead)
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: int, start_mark: yaml.Mark) -> list[str] | None:
        """Between the words of unquoted text, too."""
        blanks = self.prefix(self.count_blanks())
        self.forward(len(blanks))
        folded: list[str] | None = super().scan_plain_spaces(indent, start_mark)
        return [blanks] if blanks and folded == [] else folded

    def count_blanks(self) -> int:
        return next(n for n in itertools.count() if self.peek(n) not in " \t")

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.spend(1, parent)
        return super().compose_node(parent, index)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        before = len(node.value)
        super().flatten_mapping(node)
        self.spend(max(len(node.value) - before, 0), node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        try:
            return super().construct_object(node, deep)
        except (LookupError, ValueError) as error:
            problem = f"the value is no {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


class Document:
    def __init__(self, file: str, data: bytes, lines: bool) -> None:
        self.file, self.lines = file, lines
        self.origins: dict[str, str] = {}
        self.places: dict[str, yaml.Node] = {}  # by the path that msgspec gives in its errors
        self.count = 0
        self.loader = Loader(data)
        root = self.loader.get_single_node()
        if root is None or root.value == "":
            raise PolicyError(f"{file}:1: the policy is empty. For the defaults, leave it out")
        self.check(root, inspect.type_info(Policy), "$")
        try:
            self.policy = msgspec.convert(self.loader.construct_document(root), Policy)
        except msgspec.ValidationError as error:
            raise self.complaint(*in_words(error)) from error
        for key in SIZES:
            try:
                if key in self.policy:
                    self.policy[key] = in_bytes(self.policy[key])
            except ValueError as error:
                raise self.complaint(f"$.{key}", str(error)) from error
        for place, problem in problems(self.policy):
            raise self.complaint(place, problem)
        # The log names a policy by the hash of its JSON.
        for key, value in self.policy.items():
            try:
                canonicalise({key: value})
            except ActionError as error:
                raise self.complaint(f"$.{key}", f"not JSON: {error.__cause__}") from error

    def complaint(self, place: str, problem: str) -> PolicyError:
        # msgspec leaves a mapping's own keys out of a path, so that one ends at the mapping.
        node = self.places.get(place.partition("[...]")[0], self.places["$"])
        subject = place.removeprefix("$.") if place != "$" else "the policy"
        return self.error(node, f"{subject}: {problem}")

    def at(self, node: yaml.Node) -> str:
        return f"{self.file}:{node.start_mark.line + 1}" if self.lines else self.file

    def error(self, node: yaml.Node, problem: str) -> PolicyError:
        return PolicyError(f"{self.at(node)}: {problem}")

    def check(self, node: yaml.Node, expected: inspect.Type, place: str) -> None:
        """Finds what is lost once YAML becomes plain values: lines, repeats and spellings."""
        self.count += 1
        if self.count > MAX_VALUES:
            raise self.error(node, TOO_MANY)
        self.places[place] = node
        options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
        if isinstance(node, yaml.SequenceNode):
            item = next((it.item_type for it in options if isinstance(it, inspect.ListType)), ANY)
            for index, child in enumerate(node.value):
                self.check(child, item, f"{place}[{index}]")
        elif isinstance(node, yaml.MappingNode):
            for key, child, kind in self.members(node, options):
                self.check(child, kind, f"{place}.{key}")
        else:
            # Where text is due, `~`, `2024` and `no` are names, not a null, a number and a boolean.
            is_text = node.value and any(isinstance(it, inspect.StrType) for it in options)
            if is_text or node.tag in NOT_JSON:
                node.tag = TEXT
            elif node.tag in NUMBERS and NOT_DECIMAL.fullmatch(node.value):
                problem = f"YAML does not read {node.value} as a decimal. Write a plain number"
                raise self.error(node, f"{problem} or, for text, put it in quotes")
            self.origins.setdefault(node.value, self.at(node))

    def members(
        self, node: yaml.MappingNode, options: tuple[inspect.Type, ...]
    ) -> Iterator[tuple[str, yaml.Node, inspect.Type]]:
        seen: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be plain text. Put a {{field}} in quotes")
            if (first := seen.setdefault(key.value, key)) is not key:
                line = first.start_mark.line + 1
                raise self.error(key, f"repeated key '{key.value}', first on line {line}")
            # To YAML 1.1, a bare `on` is a boolean.
            if key.tag != MERGE:
                key.tag = TEXT
            self.origins.setdefault(key.value, self.at(key))
        self.loader.flatten_mapping(node)

        closed = next((it for it in options if isinstance(it, inspect.TypedDictType)), None)
        fields = {field.encode_name: field.type for field in closed.fields} if closed else {}
        other = next((it.value_type for it in options if isinstance(it, inspect.DictType)), ANY)
        for key, value in node.value:
            if closed and key.value not in fields:
                nearest = closest(key.value, fields)
                raise self.error(key, f"unknown key '{key.value}'. The nearest is '{nearest}'")
            yield key.value, value, fields.get(key.value, other)

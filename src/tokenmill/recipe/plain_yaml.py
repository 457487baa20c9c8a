"""YAML as plain text, lists and mappings, with the line of every key.

Scalars stay the text that was typed, and the recipe's types convert them. YAML's own guesses would
read Norwegian's `no` as false and a source called `007` as seven.
"""

from dataclasses import dataclass, field

import yaml

from tokenmill.core.errors import InputError

KeyPath = tuple[str | int, ...]

_MAX_NODES = 100_000


@dataclass
class Document:
    origin: str
    value: object = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    _nodes: int = 0

    @classmethod
    def parse(cls, text: str | bytes, origin: str) -> "Document":
        document = cls(origin)
        try:
            nodes = yaml.compose_all(text, Loader=yaml.SafeLoader)
            values = [v for node in nodes if (v := document._plain(node, ())) is not None]
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise InputError(
                f"{origin}, line {mark.line + 1 if mark else 1}: not valid YAML ({error.problem}). "
                "Indent with spaces, and use single quotes for a value that has *, : or \\ in it."
            ) from None
        except yaml.YAMLError:
            raise InputError(f"{origin}: not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise InputError(f"{origin}: nested without end. Remove the alias.") from None
        if len(values) > 1:
            raise InputError(f"{origin}: holds several YAML documents. Keep one recipe a file.")
        document.value = values[0] if values else None
        return document

    def where(self, key_path: KeyPath) -> str:
        """The origin, and the line of `key_path` or of the nearest thing that holds it."""
        known = (key_path[:n] for n in range(len(key_path), 0, -1) if key_path[:n] in self.lines)
        nearest = next(known, None)
        return f"{self.origin}, line {self.lines[nearest]}" if nearest else self.origin

    def _plain(self, node: yaml.Node, key_path: KeyPath) -> object:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise InputError(f"{self.origin}: has over {_MAX_NODES:,} values. List files by glob.")
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[(*key_path, index)] = item.start_mark.line + 1
            return [self._plain(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key_path)
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key_node, value_node in node.value:
            key, line = str(key_node.value), key_node.start_mark.line + 1
            if key_node.tag.endswith(":merge"):
                others = self._plain(value_node, key_path)
                for other in others if isinstance(others, list) else [others]:
                    merged = {**other, **merged} if isinstance(other, dict) else merged
                continue
            if key in own:
                raise InputError(f'{self.origin}, line {line}: "{key}" is given twice. Keep one.')
            self.lines[(*key_path, key)] = line
            own[key] = self._plain(value_node, (*key_path, key))
        # A key with nothing after it counts as absent.
        return {key: value for key, value in {**merged, **own}.items() if value is not None}

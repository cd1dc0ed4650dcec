"""The syntax of XMLBIF, as JavaBayes, Weka, pgmpy, pyAgrum and SamIam write it."""

import re
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from lifted_jax import _limits
from lifted_jax._errors import LimitError
from lifted_jax._formats.bayesian_network import Block, Declarations, Row, network_graph
from lifted_jax._formats.graphs import only_source
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.names import bare

_HEADER = re.compile(r"(?>\s++|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s++)?BIF\b", re.DOTALL | re.IGNORECASE)


class _Element(NamedTuple):
    """An XML element, with its tag and the names of its attributes in upper case."""

    tag: str
    line: int
    attributes: dict[str, str]
    children: list["_Element"]
    pieces: list[str]

    def all(self, *tags: str) -> list["_Element"]:
        return [child for child in self.children if child.tag in tags]

    def name(self) -> str:
        return bare(" ".join(filter(None, map(str.strip, "".join(self.pieces).split("\n")))))


def is_xmlbif(source: Source) -> bool:
    return bool(_HEADER.match(source.text))


def read_xmlbif(sources: list[Source], databases: list[Source], options: Options) -> FactorGraph:
    return network_graph(_XmlFile(only_source(sources, options, "XMLBIF")), databases, options)


class _XmlFile(Declarations):
    """The elements of a file. Its offsets are line numbers."""

    block_name = "DEFINITION"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        root = self.one(self.document(), "BIF")
        network = self.one(root, "NETWORK")
        for variable in network.all("VARIABLE"):
            self.variable(variable)
        if not self.states:
            self.fail("the network has no variable", network.line)
        for block in network.all("DEFINITION", "PROBABILITY"):
            family = [member.name() for member in (self.one(block, "FOR"), *block.all("GIVEN"))]
            table = self.one(block, "TABLE")
            # Before version 0.3, the element had the other name, and its table was in the order of BIF's.
            early = block.tag == "PROBABILITY" and root.attributes.get("VERSION") != "0.3"
            entries = "".join(table.pieces).replace(",", " ").split()
            self.blocks.append(
                Block(block.line, family, [Row(table.line, "table" if early else "rows", "", entries)])
            )

    def place(self, offset: int) -> str:
        return self.source.place(offset)

    def document(self) -> _Element:
        """Parses the text. Nothing outside it is fetched, and no entity can make it grow."""
        text = self.source.text.lstrip()
        skipped = self.source.line_at(len(self.source.text) - len(text)) - 1
        parser = expat.ParserCreate()
        parser.buffer_text = parser.specified_attributes = True
        open_elements = [_Element("document", 1, {}, [], [])]

        def start(tag: str, attributes: dict[str, str]) -> None:
            line = skipped + parser.CurrentLineNumber
            if len(open_elements) > _limits.NESTING:
                raise LimitError(
                    f"elements nest over {_limits.NESTING} deep, which is the limit", self.place(line)
                )
            element = _Element(
                tag.upper(), line, {key.upper(): value for key, value in attributes.items()}, [], []
            )
            open_elements[-1].children.append(element)
            open_elements.append(element)

        def refuse_entity(name: str, *_: object) -> NoReturn:
            cause = f"the entity {shorten(name)} is not read; write out its text, and remove its definition"
            self.fail(cause, skipped + parser.CurrentLineNumber)

        parser.StartElementHandler = start
        parser.EndElementHandler = lambda _: open_elements.pop()
        parser.CharacterDataHandler = lambda piece: open_elements[-1].pieces.append(piece)
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
        try:
            parser.Parse(text, True)
        except expat.ExpatError as error:
            advice = "" if "</BIF" in text[-1000:].upper() else "; is the file cut short?"
            self.fail(
                f"syntax error in the XML: {expat.ErrorString(error.code)}{advice}", skipped + error.lineno
            )
        return open_elements[0]

    def one(self, parent: _Element, tag: str) -> _Element:
        if len(found := parent.all(tag)) != 1:
            self.fail(f"this {parent.tag} needs one {tag}, not {len(found)}", parent.line)
        return found[0]

    def variable(self, element: _Element) -> None:
        name = self.one(element, "NAME").name()
        for kind in (element.attributes.get("TYPE", "nature"), *(own.name() for own in element.all("TYPE"))):
            if kind.lower() not in ("nature", "chance", "discrete"):
                cause = f"variable {name} has the type {shorten(kind)}, and only discrete chance variables are read"
                self.fail(cause, element.line)
        states = [outcome.name() for outcome in element.all("OUTCOME", "VALUE")]
        if not states:
            self.fail(f"variable {name} has no OUTCOME", element.line)
        self.declare(name, element.line, states, element.line)
        for note in element.all("PROPERTY"):
            self.note(name, note.name(), note.line)

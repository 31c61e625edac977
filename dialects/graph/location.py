"""The annotation that says where a variable, or the results of an op, are kept."""

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.conventions.location import Location
from ...support.errors import OptionError

LOCATION = "location"


@irdl_attr_definition
class LocationAttr(Data[Location]):
    """A tensor's storage, as in `abele.Location`.

    Example:
        %y = graph.relu %x {location = #graph.location<"remote+io=on-demand">} : tensor<4xf32>
    """

    name = "graph.location"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Location:
        with parser.in_angle_brackets():
            try:
                return Location.parse(parser.parse_str_literal())
            except OptionError as error:
                parser.raise_error(str(error))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f'<"{self.data.word}">')


def location_of(op: Operation) -> Location | None:
    attribute = op.attributes.get(LOCATION)
    return attribute.data if isinstance(attribute, LocationAttr) else None


def is_remote(op: Operation) -> bool:
    return (location_of(op) or Location()).remote

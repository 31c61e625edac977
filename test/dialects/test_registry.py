import importlib
import pkgutil

from xdsl.ir import Attribute, Operation

from abele import dialects
from abele.dialects.registry import OWN_DIALECTS


def test_each_op_and_attribute_that_is_defined_is_in_its_dialect():
    defined = {
        kind
        for found in pkgutil.walk_packages(dialects.__path__, "abele.dialects.")
        for kind in vars(importlib.import_module(found.name)).values()
        if isinstance(kind, type)
        and issubclass(kind, Operation | Attribute)
        and kind.__module__ == found.name
        and "name" in vars(kind)
    }
    registered = {kind for each in OWN_DIALECTS for kind in (*each.operations, *each.attributes)}
    assert defined == registered

"""The schemas of PopART's own ops, of the domain `ai.graphcore`."""

from typing import Any

from onnx import defs

from .popart import GRAPHCORE


def _schema(
    name: str, inputs: str, required: str = "", outputs: str = "y", /, **attributes: str
) -> Any:
    """The `OpSchema` of one of PopART's ops.

    `inputs`, `required` and `outputs` list names, and `attributes` gives the type of each
    attribute. An optional input or output ends in `?`, and any number of them in `*`.
    """
    kind: Any = defs.OpSchema

    def parameter(word: str) -> Any:
        choices = kind.FormalParameterOption
        option = {"?": choices.Optional, "*": choices.Variadic}.get(word[-1], choices.Single)
        name = word.rstrip("?*")
        return kind.FormalParameter(name, "tensor(float)", param_option=option, min_arity=0)

    return kind(
        name,
        GRAPHCORE,
        1,
        inputs=[*map(parameter, inputs.split())],
        outputs=[*map(parameter, outputs.split())],
        attributes=[
            kind.Attribute(key, getattr(kind.AttrType, type), required=key in required.split())
            for key, type in attributes.items()
        ],
    )


_PART = {"axes": "INTS", "sizes": "INTS", "noOverlap": "INT"}

GRAPHCORE_SCHEMAS = {
    schema.name: schema
    for schema in (
        _schema("L1", "x", reduction="STRING", **{"lambda": "FLOAT"}),
        _schema(
            "Nll",
            "probabilities labels",
            reduction="STRING",
            ignoreIndex="INT",
            inputIsLogProbability="INT",
        ),
        _schema(
            "Init",
            "",
            "shape data_type",
            shape="INTS",
            data_type="INT",
            init_type="INT",
            batch_axis="INT",
        ),
        _schema("DynamicSlice", "x index", "axes sizes", **_PART),
        _schema("DynamicUpdate", "x index update", "axes", **_PART),
        _schema("DynamicAdd", "x index update", "axes sizes", **_PART),
        _schema("DynamicZero", "x index", "axes sizes", **_PART),
        _schema("IdentityLoss", "x", "reduction", reduction="STRING"),
        _schema("Gelu", "x"),
        _schema(
            "GroupNormalization",
            "x scale bias",
            "num_groups",
            "y mean? inverse_deviation?",
            num_groups="INT",
            epsilon="FLOAT",
        ),
        _schema("Scale", "x", scale="FLOAT"),
        _schema("ScaledAdd", "x y scale0? scale1?", scale0="FLOAT", scale1="FLOAT"),
        _schema("Subsample", "x", strides="INTS"),
        _schema(
            "MultiConv",
            "inputs*",
            "",
            "outputs*",
            **dict.fromkeys(("strides", "pads", "dilations", "inDilations", "outPads"), "INTS"),
            numConvs="INT",
            planType="STRING",
            perConvReservedTiles="INT",
            cycleBackOff="FLOAT",
        ),
        _schema("Detach", "x"),
        _schema("CheckpointOutput", "inputs*", "", "outputs*"),
        _schema("Call", "inputs*", "callee", "outputs*", callee="GRAPH", modifiedInputs="INTS"),
        _schema("RemoteStore", "x row?", "bufferid", "", bufferid="INT"),
        _schema("RemoteLoad", "x row?", "bufferid", bufferid="INT"),
        _schema("RemoteLoadInplace", "x row?", "bufferid", bufferid="INT"),
    )
}
"""PopART's ops by name.

They are not registered with `onnx`, whose table the caller may be using.
"""

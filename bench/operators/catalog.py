"""Which operators the sweep has, and why it lacks the others."""

from bench.operators import axes, elements, images, products
from bench.operators.case import Case

FAMILIES = (
    *(elements.unary, elements.binary, elements.conversions, elements.generators),
    *(axes.moves, axes.indexing, axes.reductions, axes.normalizations, axes.signals),
    *(images.convolutions, images.pools, images.resizes, images.regions),
    *(products.matrices, products.quantised_matrices, products.attention, products.recurrent),
)

LEFT_OUT = {
    "no kernel runs, as the result is a view": """Identity Reshape Flatten Squeeze Unsqueeze MemcpyFromHost
        MemcpyToHost""",
    "the result is computed while planning": """Constant ConstantOfShape Shape Size Range EyeLike HannWindow
        HammingWindow BlackmanWindow MelWeightMatrix""",
    "the work is that of other operators": """If Loop Scan While Execute ParallelExecute Replicate AllReduce
        Send Recv Delay Assign AssignAdd AssignSub Gradient ai.onnx.preview.training.Gradient Optional
        OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty SequenceErase
        SequenceInsert SequenceLength SequenceMap SplitToSequence ConcatFromSequence""",
}
"""TensorFlow's operators are left out too. They lower to the same primitives as their ONNX counterparts."""


def cases(factor: int) -> list[Case]:
    return [case for family in FAMILIES for case in family(factor)]


def operators() -> set[str]:
    return {case.op for case in cases(1)}

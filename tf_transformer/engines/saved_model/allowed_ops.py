"""The ops that an exported SavedModel may hold.

A graph is a program, and TensorFlow has ops that write files or call Python. These only compute,
and TF Serving 2.20 has all of them. The list is checked before any SavedModel is loaded, and so
before an export appears.
"""

from pathlib import Path

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from tf_transformer.errors import UserError
from tf_transformer.stored import layout

_ARITHMETIC = """
    Abs AddN AddV2 All Any ArgMax BatchMatMulV2 BatchMatMulV3 BiasAdd Cast Cos Cumsum Einsum Equal
    Erf Erfc Exp FloorDiv FloorMod Greater GreaterEqual Less LessEqual Log LogSoftmax LogicalAnd
    LogicalNot LogicalOr MatMul Max Maximum Mean Min Minimum Mul Neg NotEqual Pow Prod RealDiv Relu
    Rsqrt Select SelectV2 Sigmoid Sin Softmax SparseSoftmaxCrossEntropyWithLogits Sqrt Square
    SquaredDifference Sub Sum Tanh TopKV2 UnsortedSegmentMax
"""
_ARRAYS = """
    BroadcastTo ConcatV2 Const DenseBincount EnsureShape ExpandDims Fill GatherNd GatherV2 Identity
    IdentityN InvertPermutation MatrixDiagV3 OneHot OnesLike Pack Pad PadV2 RaggedGather RaggedRange
    RaggedTensorToTensor Range Rank Reshape ScatterNd Shape Size Slice Split SplitV Squeeze
    StopGradient StridedSlice TensorScatterUpdate Tile Transpose Unpack Where ZerosLike
"""
_CONTROL = """
    Assert If NoOp PartitionedCall Placeholder ReadVariableOp StatefulPartitionedCall StatelessIf
    StatelessWhile VarHandleOp While
"""
_TEXT = """
    Add HashTableV2 LookupTableFindV2 LookupTableImportV2 NormalizeUTF8 ReduceJoin
    SentencepieceDetokenizeOp SentencepieceOp SentencepieceTokenizeOp StaticRegexReplace
    StringLength StringSplitV2 Substr UnicodeTranscode UnsortedSegmentJoin
"""
ALLOWED = frozenset(f"{_ARITHMETIC} {_ARRAYS} {_CONTROL} {_TEXT}".split())

# Every SavedModel has a function that saves its weights and one that restores them, for sessions.
_CHECKPOINTS = """
    AssignVariableOp DisableCopyOnRead MergeV2Checkpoints RestoreV2 SaveV2 ShardedFilename
    StaticRegexFullMatch StringJoin
"""
CHECKPOINT_OPS = frozenset(_CHECKPOINTS.split())


def check(directory: Path) -> None:
    """Refuses a SavedModel in which loading it, or calling it, could reach any other op."""
    path = directory / layout.SAVED_MODEL
    try:
        [graph] = saved_model_pb2.SavedModel.FromString(path.read_bytes()).meta_graphs
    except (DecodeError, ValueError):
        raise UserError(f"{path} is damaged; copy the whole model again.") from None
    functions = {one.signature.name: one.node_def for one in graph.graph_def.library.function}
    callable_ = set(graph.object_graph_def.concrete_functions)
    for nodes in functions.values():
        for attribute in (value for node in nodes for value in node.attr.values()):
            callable_ |= {attribute.func.name, *(one.name for one in attribute.list.func)}

    foreign = {node.op for node in graph.graph_def.node} - ALLOWED
    for name, nodes in functions.items():
        # Without an object graph, TensorFlow's loader would run the session's functions too.
        is_reached = name in callable_ or not graph.HasField("object_graph_def")
        foreign |= {node.op for node in nodes} - ALLOWED - (set() if is_reached else CHECKPOINT_OPS)
    if foreign:
        raise UserError(
            f"{path} holds ops that this release's exports do not ({', '.join(sorted(foreign))}), "
            "so it is not loaded. Export the model again, or upgrade tf_transformer."
        )

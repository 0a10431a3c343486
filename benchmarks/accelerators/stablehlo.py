"""A program that TensorFlow wrote, as a function that JAX can compile and run."""

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

_PREFIXES = {"ui": "uint", "i": "int", "bf": "bfloat", "f": "float"}


class Program:
    """Its arguments are 64 bits wide in places, so use it under `jax.enable_x64()`."""

    def __init__(self, text: str) -> None:
        self._text = text.replace("mhlo.copy", "stablehlo.convert")  # JAX does not parse MHLO.
        with mlir.make_ir_context():
            module = ir.Module.parse(self._text)
            signature = ir.SymbolTable(module.operation)["main"].type
            self.arguments = list(map(_array, signature.inputs))
            self.results = list(map(_array, signature.results))
        self._primitive = Primitive("tensorflow_program")
        self._primitive.multiple_results = True
        self._primitive.def_abstract_eval(lambda *_: self.results)
        mlir.register_lowering(self._primitive, self._call_from)

    def updated(self) -> list[int]:
        """The arguments that are variables and get new values, which are the last results."""
        found, results = [], list(self.results)
        for index, argument in reversed(list(enumerate(self.arguments))):
            if results and results[-1] == argument:
                found.append(index)
                results.pop()
        return found[::-1]

    def jit(self) -> jax.stages.Wrapped:
        """Variables are updated in place, as TensorFlow does it."""
        return jax.jit(lambda *values: self._primitive.bind(*values), donate_argnums=self.updated())

    def _call_from(self, context: mlir.LoweringRuleContext, *operands: ir.Value) -> list[ir.Value]:
        caller, callee = context.module_context, ir.Module.parse(self._text)
        name = mlir.merge_mlir_modules(caller.module, "step", callee, caller.symbol_table)
        types = [mlir.aval_to_ir_type(caller, one) for one in self.results]
        return list(func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(operands)).results)


def _array(tensor: ir.RankedTensorType) -> jax.core.ShapedArray:
    name = str(tensor.element_type)
    prefix = name.rstrip("0123456789")
    dtype = "bool" if name == "i1" else _PREFIXES[prefix] + name.removeprefix(prefix)
    return jax.core.ShapedArray(tuple(tensor.shape), jax.numpy.dtype(dtype))

"""The one module that imports Numba. It is loaded only when a kernel has to be compiled."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, typeof, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.intrinsics import INTR_MATH
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model

from sim_adapters.local.engine.simd.machine_code import MachineCode

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's type for `width` numbers of one `dtype`, held as an LLVM vector."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"lanes({dtype} x {width})")


@register_model(LanesType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


def declare_primitive(typer: Callable[..., Any], emit: Callable[..., Any], operator: Any) -> None:
    """Make `emit` callable in kernels, under its own name or as `operator` on lanes. See `lanes.primitive`."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = operator or emit

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if operator is None or any(isinstance(kind, LanesType) for kind in arguments):
                return typer(*map(types.unliteral, arguments))
            return None

    def lower(context: Any, code: Any, signature: Any, values: Any) -> Any:
        code.context, code.signature = context, signature
        code.result = context.get_value_type(signature.return_type)
        result = emit(code, *values)
        return context.get_dummy_value() if result is None else result

    infer_global(Template.key, types.Function(Template))
    on_lanes = [(LanesType,), (LanesType, types.Any), (types.Number, LanesType)]
    for pattern in on_lanes if operator else [(types.VarArg(types.Any),)]:
        lower_builtin(Template.key, *pattern)(lower)


def declare_helper(function: Callable[..., Any], **options: Any) -> None:
    """Make a Python function callable in kernels."""
    register_jitable(**_OPTIONS, **options)(function)


def make_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Give Numba's own compiled form of the function."""
    return njit(nogil=True, **_OPTIONS, **options)(function)


def compile_for(dispatcher: Any, arguments: tuple[Any, ...], declarations: list[Callable[[], object]]) -> MachineCode:
    """Make the declarations that are waiting, and compile the function for the types of these arguments."""
    with global_compiler_lock:
        while declarations:
            declarations.pop(0)()
        signature = tuple(map(typeof, arguments))
        dispatcher.compile(signature)
        result = dispatcher.overloads[signature]
        if result.library.has_dynamic_globals:
            raise TypeError(f"{result.fndesc.qualname} reads a large global array. Pass it as an argument.")
        symbols = result.fndesc.llvm_cpython_wrapper_name, result.fndesc.env_name
        return MachineCode(result.library._get_compiled_object(), *symbols, result.environment.consts, [*INTR_MATH])

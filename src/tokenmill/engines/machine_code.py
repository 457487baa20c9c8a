"""Numba kernels whose cached machine code runs without Numba.

Importing Numba and readying its registries takes each worker 0.8 s and 100 MB, even with a full
cache. A kernel that allocates nothing and cannot raise needs neither, only LLVM's loader. For any
other kernel, see `kernels`.
"""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
_Signature = tuple[tuple[str, int], ...]
"""Each argument's dtype and dimensions. An integer has none."""

_ENTRY = "tokenmill_entry"
_loading = threading.Lock()


def standalone(function: F) -> F:
    """For a function of integers and contiguous arrays that gives an integer, or a bool as one.

    It may call others of its own file that have this decorator. It runs without the GIL.
    """
    return cast(F, _Kernel(function))


class _Kernel:
    def __init__(self, function: Any) -> None:
        self.function = function
        self._loaded: dict[_Signature, tuple[int, object]] = {}
        """The code's address, and what keeps it in memory."""

    def __call__(self, *arguments: Any) -> int:
        kinds, words = [], []
        for one in arguments:
            if not isinstance(one, np.ndarray):
                kinds.append(("int64", 0))
                words.append(int(one))
            elif one.flags.c_contiguous and one.dtype.isnative:
                kinds.append((one.dtype.name, one.ndim))
                words += [one.ctypes.data, *one.shape]
            else:
                raise TypeError(f"{self.function.__name__} takes contiguous, native arrays.")
        with _loading:
            if (signature := tuple(kinds)) not in self._loaded:
                self._loaded[signature] = _load(self.function, signature)
        call = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(words))
        return int(call(self._loaded[signature][0])(*words))


def _load(function: FunctionType, signature: _Signature) -> tuple[int, object]:
    import llvmlite
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor, features = llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):
        features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(processor, features, opt=3, jit=True)

    source = Path(function.__code__.co_filename)
    setting = repr([signature, llvmlite.__version__, machine.triple, processor, features])
    key = hashlib.sha256(source.read_bytes() + Path(__file__).read_bytes() + setting.encode())
    name = f"{source.stem}.{function.__name__}.{key.hexdigest()[:32]}.bin"
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    paths = [source.parent / "__pycache__" / name, home / "tokenmill" / name]
    code = next(filter(None, map(_read, paths)), None)
    if code is None:
        compiled = _compile(function, signature)
        code = _object_code(compiled, machine)
        if code is None:
            return compiled.address, compiled
        any(_write(path, code) for path in paths)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(_ENTRY), engine


def _compile(function: FunctionType, signature: _Signature) -> Any:
    """As a C function that takes each array as its address and its sizes."""
    import numba

    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    scope = dict(function.__globals__, carray=numba.carray)
    kernels = {name: one.function for name, one in scope.items() if isinstance(one, _Kernel)}
    for name, plain in (kernels | {function.__name__: function}).items():
        scope[name] = numba.njit(_nrt=False, **options)(FunctionType(plain.__code__, scope))
    names, types, passed = [], [], []
    for n, (dtype, dimensions) in enumerate(signature):
        kind, sizes = numba.from_dtype(np.dtype(dtype)), [f"n{n}_{d}" for d in range(dimensions)]
        names += [f"a{n}", *sizes]
        types += [numba.types.CPointer(kind) if sizes else kind, *[numba.int64] * dimensions]
        passed.append(f"carray(a{n}, ({', '.join(sizes)},))" if sizes else f"a{n}")
    entry = eval(f"lambda {', '.join(names)}: {function.__name__}({', '.join(passed)})", scope)
    return numba.cfunc(numba.int64(*types))(entry)


def _object_code(compiled: Any, machine: Any) -> bytes | None:
    """None if it calls on Numba or Python, and so can run only where it was compiled."""
    from llvmlite import binding as llvm

    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = _ENTRY
    for one in (*module.functions, *module.global_variables):
        if not one.is_declaration and one.name != _ENTRY:
            one.linkage = "internal"  # So that paths for faults that cannot arise are dropped.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    wanted = [
        one.name for one in (*module.functions, *module.global_variables) if one.is_declaration
    ]
    if not all(name.startswith("llvm.") for name in wanted):
        return None
    return bytes(machine.emit_object(module))


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        data = path.read_bytes()
        if data[:32] == hashlib.sha256(data[32:]).digest():
            return data[32:]
    return None


def _write(path: Path, code: bytes) -> bool:
    """A reader that comes upon half a file sees that by its hash, and compiles for itself."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    except OSError:
        return False
    return True

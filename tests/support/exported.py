"""Exported programs, built and wrapped as functions of a target's arrays."""

import ctypes
import math
import runpy
import shutil
import subprocess

import numpy as np

import fprev
from fprev.model.numerics.formats import FLOAT64

#: With these, GCC and Clang fuse and vectorise all that a file lets them.
C_FLAGS = ["-O3", "-march=native", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_python(spec, folder):
    (folder / "exported.py").write_text(fprev.export_code(spec, "python"))
    module = runpy.run_path(str(folder / "exported.py"))
    assert module["self_test"]() == 0
    return lambda arrays: module["replay"](*(array.astype(float).tolist() for array in arrays))


def as_c(spec, folder, compiler="cc", *flags):
    source, code = folder / "exported.c", fprev.export_code(spec, "c")
    source.write_text(code)
    library = folder / f"{spec.fingerprint[3:]}.so"
    run(compiler, *C_FLAGS, *flags, "-shared", "-fPIC", source, "-o", library, "-lm")
    loaded = ctypes.CDLL(str(library))
    assert loaded.main() == 0

    def replay(arrays):
        inputs = [
            np.ascontiguousarray(each, np.float32 if "typedef float input" in code else np.float64) for each in arrays
        ]
        result = np.empty(spec.domain.result_shape)
        loaded.fprev_replay(*(ctypes.c_void_p(each.ctypes.data) for each in (*inputs, result)))
        return result

    return replay


_ON_THE_HOST = """
#define __host__
#define __device__
#define __global__ extern "C"
#define __noinline__
#define FPREV_NO_MAIN
struct Index { int x; } blockIdx, blockDim = {1}, threadIdx;
"""


def as_cuda_on_the_host(spec, folder):
    """Its kernel, as C++ that is called once for each thread. That tests the code, and no GPU."""
    source, library = folder / "exported.cpp", folder / f"{spec.fingerprint[3:]}.cuda.so"
    source.write_text(_ON_THE_HOST + fprev.export_code(spec, "cuda"))
    run("c++", "-ffp-contract=off", "-shared", "-fPIC", source, "-o", library)
    loaded = ctypes.CDLL(str(library))

    def replay(arrays):
        inputs, result = [np.ascontiguousarray(each, np.float32) for each in arrays], np.empty(spec.domain.result_shape)
        for thread in range(result.size):
            ctypes.c_int.in_dll(loaded, "blockIdx").value = thread
            loaded.fprev_replay_kernel(*(ctypes.c_void_p(each.ctypes.data) for each in (*inputs, result)))
        return result

    return replay


def as_module(source, language, folder):
    """A Python or NumPy export's names, once it has passed its self-test."""
    (folder / "exported.py").write_text(fprev.export_code(source, language))
    module = runpy.run_path(str(folder / "exported.py"))
    assert module["self_test"]() == 0
    return module


def as_rust(source, folder, signature, call):
    """With a function `entry` for C, whose body is ``call``. Its own `main` must pass, and rustc may not warn."""
    name = source.fingerprint[3:]
    entry = f'#[no_mangle]\npub unsafe extern "C" fn entry({signature}) -> f64 {{ {call} }}\n'
    entry += '#[no_mangle]\npub extern "C" fn self_test() { main() }\n'
    code = fprev.export_code(source, "rust").replace("std::process::exit(i32::from(passed != ", "assert!((passed == ")
    (folder / "exported.rs").write_text(code + entry)
    run(
        "rustc",
        "-Dwarnings",
        "-Aunused_parens",
        "--crate-type=cdylib",
        folder / "exported.rs",
        "-o",
        folder / f"r{name}.so",
    )
    loaded = ctypes.CDLL(str(folder / f"r{name}.so"))
    loaded.self_test()
    loaded.entry.restype = ctypes.c_double
    return loaded.entry


def as_numpy(spec, folder):
    module = as_module(spec, "numpy", folder)
    return lambda arrays: module["replay"](*(array.astype(float) for array in arrays))


def rust_replay(spec, folder):
    """Its `fprev_replay`, with NaN for each output that it refuses."""
    domain = spec.domain
    types = [np.float64 if format == FLOAT64 else np.float32 for _, _, format in domain.operands]
    signature, slices = "", ""
    for name, kind, (shape, _, _) in zip(domain.operand_names, types, domain.operands, strict=True):
        signature += f"{name}: *const f{np.finfo(kind).bits}, "
        slices += f"std::slice::from_raw_parts({name}, {math.prod(shape)}), "
    value = "it" if spec.exact else "it.map_or(f64::NAN, f64::from)"
    call = f"for (at, it) in fprev_replay({slices}).into_iter().enumerate() {{ *out.add(at) = f64::from({value}) }} 0.0"
    entry = as_rust(spec, folder, f"{signature}out: *mut f64", call)

    def replay(arrays):
        inputs = [np.ascontiguousarray(each, kind) for each, kind in zip(arrays, types, strict=True)]
        result = np.empty(domain.result_shape)
        entry(*(ctypes.c_void_p(each.ctypes.data) for each in (*inputs, result)))
        return result

    return replay


#: The exports that take nearly any spec, apart from C's and Python's. Rust's is here if rustc is.
OTHERS = [as_numpy, rust_replay] if shutil.which("rustc") else [as_numpy]

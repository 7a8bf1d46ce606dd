"""Random sums and dot products of any length, as C. They share no code with fprev's plans."""

import ctypes
import random
import subprocess

import numpy as np


def _loop(draw, name, term):
    """Lanes, perhaps in runs; perhaps a narrower loop; and one of four tails."""
    lanes = draw.choice([1, 2, 3, 4, 8, 12, 16, 32])
    runs, tail = draw.choice([0, 0, 0, 4, 16]), draw.choice(["masked", "first lane", "total", "apart"])
    step = lanes * (draw.choice([1, 1, 2]) if not runs else 1)
    lines = [f"T a[{lanes}] = {{0}}, rest = 0; size_t i = 0, end = n / {step} * {step};"]
    if runs and lanes > 1:
        inner = f"for (int r = 0; r < {runs} && i < end; r++) for (int l = 0; l < {lanes}; l++, i++) {term('b[l]')}"
        lines.append(
            f"while (i < end) {{ T b[{lanes}] = {{0}}; {inner} for (int l = 0; l < {lanes}; l++) a[l] += b[l]; }}"
        )
    else:
        lines.append(f"for (; i < end; i++) {term(f'a[i % {lanes}]')}")
    if lanes % 4 == 0 and draw.random() < 0.5:
        narrow = lanes // draw.choice([2, 4])
        if draw.random() < 0.5:
            lines.append(f"for (int l = {narrow}; l < {lanes}; l++) a[l % {narrow}] += a[l];")
            lanes = narrow
        lines.append(f"while (n - i >= {narrow}) for (int l = 0; l < {narrow}; l++, i++) {term('a[l]')}")
    early = {"masked": term(f"a[l % {lanes}]"), "first lane": term("a[0]"), "apart": term("rest")}
    lines += [f"for (int l = 0; i < n; i++, l++) {early[tail]}"] if tail in early else []
    in_turn = f"for (int l = 1; l < {lanes}; l++) a[0] += a[l];"
    pairwise = f"for (int d = 1; d < {lanes}; d *= 2) for (int l = 0; l + d < {lanes}; l += 2 * d) a[l] += a[l + d];"
    halving = f"for (int d = {lanes} / 2; d; d /= 2) for (int l = 0; l < d; l++) a[l] += a[l + d];"
    lines.append(draw.choice([in_turn, pairwise, *[halving] * (lanes & (lanes - 1) == 0)]))
    lines.append(f"for (; i < n; i++) {term('a[0]')}")
    return _function(name, "\n".join([*lines, "return a[0] + rest;"]))


def _function(name, body):
    return f"static T {name}(const T *x, const T *y, size_t n) {{\n{body}\n}}\n"


def _around(draw, inner):
    kind = draw.choice(["plain", "plain", "halves", "blocks", "parts"])
    if kind == "halves":
        granule, above = draw.choice([1, 8, 16]), draw.choice([100, 128, 256])
        half = draw.choice([f"n / {2 * granule} * {granule}", f"(n + {2 * granule - 1}) / {2 * granule} * {granule}"])
        split = f"size_t h = {half}; return whole(x, y, h) + whole(x + h, y + h, n - h);"
        return f"if (n <= {above}) return {inner}(x, y, n); {split}"
    parts = draw.choice([2, 3, 4])
    size = {"plain": "n", "blocks": draw.choice([192, 256, 500]), "parts": f"n < 600 ? n : (n + {parts - 1}) / {parts}"}
    each = f"total += {inner}(x + i, y + i, n - i < size ? n - i : size);"
    return f"size_t size = {size[kind]}; T total = 0; for (size_t i = 0; i < n; i += size) {each} return total;"


def source(seed):
    """With its operation and its dtype."""
    draw = random.Random(seed)
    op, (dtype, kind, fma) = (
        draw.choice(["sum", "dot"]),
        draw.choice([("float32", "float", "fmaf"), ("float64", "double", "fma")]),
    )
    is_fused = op == "dot" and draw.random() < 0.6

    def term(into):
        return f"{into} = {fma}(x[i], y[i], {into});" if is_fused else f"{into} += x[i]{' * y[i]' * (op == 'dot')};"

    code = _loop(draw, "inner", term) + _function("whole", _around(draw, "inner"))
    return framed(code, op, kind), op, dtype


def framed(code, op="sum", kind="float"):
    """Around a function `whole`."""
    parameters, second = ("const T *x, const T *y", "y") if op == "dot" else ("const T *x", "x")
    entry = f"T total({parameters}, size_t n) {{ return whole(x, {second}, n) + 0; }}\n"
    return f"#include <math.h>\n#include <stddef.h>\ntypedef {kind} T;\n{code}{entry}"


def compiled(code, path, flags=("-O1", "-ffp-contract=off")):
    path.with_suffix(".c").write_text(code)
    command = ["cc", "-shared", "-fPIC", *flags, path.with_suffix(".c"), "-o", path, "-lm"]
    subprocess.run(command, check=True)
    return path


def loaded(path, name, dtype):
    function = getattr(ctypes.CDLL(str(path)), name)
    function.restype = np.ctypeslib.as_ctypes_type(np.dtype(dtype))
    return lambda *arrays: function(
        *(ctypes.c_void_p(it.ctypes.data) for it in arrays), ctypes.c_size_t(len(arrays[0]))
    )

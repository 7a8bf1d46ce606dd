"""Random kernels: an inner loop as CPUs or GPUs have them, a way to split K, a bias, and a finish."""

import numpy as np

from tests.support.composed.machine import BIAS, OVER, TIMES, ZEROS, Kernel, Program

#: Products in a step, alignment bits, and the floors with a float32 and a float16 accumulator.
UNITS = {"V100": (4, 23, -900, -19), "A100": (8, 24, -132, -20), "H100": (16, 25, -133, -21)}


def pieces(terms, size):
    return [terms[start : start + size] for start in range(0, len(terms), size)]


def residue_first(terms, size):
    residue = len(terms) % size
    return pieces(terms[:residue], size) + pieces(terms[residue:], size)


class Composer:
    def __init__(self, seed):
        self.random, self.parts, self.settings = np.random.default_rng([seed, 1]), [], {}
        self.on_gpu = self.chance(0.5)
        self.operation = self.pick("matmul", "matmul", "matmul", "matvec", "dot", *["sum", "sum"] * (not self.on_gpu))
        self.dtype = self.pick("bfloat16", "bfloat16", "float16", "float32", *["float64"] * (not self.on_gpu))
        self.result = self.dtype if self.dtype == "float64" or self.chance(0.6) else "float32"
        if self.on_gpu and self.chance(0.2):
            self.dtype = self.pick("float8_e4m3fn", "float8_e5m2")
            self.result = self.pick("float32", "bfloat16", "float16")
        self.accumulator = "float64" if self.dtype == "float64" else "float32"
        self.flushes = not self.on_gpu and self.dtype != "float16" and self.said(0.15, "everything flushed")
        self.bias = None
        if self.operation != "sum" and self.chance(0.4):
            self.bias = self.pick("full", "row") if self.operation == "matmul" else "full"
        self.bias_dtype = self.result
        if self.bias and self.result == "bfloat16" and self.chance(0.3):
            self.bias_dtype = self.named("bias in", "float32", "float16")
        self.bias_enters = self.bias and self.named("bias", "first", "last", "after rounding")

    def chance(self, odds):
        return self.random.random() < odds

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def said(self, odds, words):
        if chosen := self.chance(odds):
            self.parts.append(words)
        return chosen

    def named(self, what, *choices):
        chosen = self.pick(*choices)
        self.parts.append(f"{what} {chosen}")
        return chosen

    def unit_loop(self):
        name = self.named("unit", "H100", "H100", "A100", *["V100"] * (self.dtype == "float16"))
        width, alignment, floor, narrow_floor = UNITS[name]
        if self.dtype.startswith("float8"):
            width, alignment, self.settings["lost_bits"] = 2 * width, 13, 10
        narrow = self.result == self.dtype == "float16" and self.said(0.2, "float16 accumulator")
        tf32 = self.dtype == "float32"
        self.tile = width // 2 if tf32 else width
        self.settings |= {"alignment": alignment, "floor": narrow_floor if narrow else floor, "tf32": tf32}
        self.settings["zeros"] = ZEROS.index(self.named("zeros", *ZEROS))
        grouped = residue_first if self.said(0.4, "residue first") else pieces

        def loop(program, total, spans):
            groups = [group for span in spans for group in grouped(span, self.tile)]
            return program.mma(total, groups, "float16" if narrow else "float32")

        return loop

    def bfloat16_instruction_loop(self):
        lanes = self.named("flushing pairs in lanes:", 1, 1, 1, 4)

        def loop(program, total, spans):
            terms = [k for span in spans for k in span]
            body = len(terms) if lanes == 1 else len(terms) // (2 * lanes) * 2 * lanes
            pairs, sums = pieces(terms[:body], 2), []
            for lane in range(lanes):
                start = program.zero() if total is None else program.convert(total, "float32", flushes=True)
                order = [k for pair in pairs[lane::lanes] for k in pair[::-1]]
                sums.append(program.chain(start, order, "float32", fused=True, flushes=True))
                total = None
            return program.chain(program.add_all(None, sums, "float32"), terms[body:], "float32", fused=False)

        return loop

    def lanes_loop(self):
        format, flushes = self.accumulator, self.flushes
        if self.dtype == "bfloat16" and self.said(0.1, "bfloat16 accumulator"):
            format = "bfloat16"
        fused = self.operation != "sum" and format != "bfloat16" and self.said(0.7, "FMA")
        lanes, from_zero = self.named("lanes", 1, 1, 2, 4, 8, 16), self.said(0.6, "lanes from zero")
        joining = self.named("joined", "in turn", "neighbours", "halves")
        tail = self.named("tail", "in the lanes", "in turn", "apart", *["in float64"] * (self.dtype == "float32"))

        def join(program, values):
            if joining == "in turn" or len(values) < 3:
                return program.add_all(None, values, format, flushes)
            half = (len(values) + 1) // 2
            pairs = pieces(values, 2) if joining == "neighbours" else [values[i::half] for i in range(half)]
            return join(program, [program.add_all(None, pair, format, flushes) for pair in pairs])

        def loop(program, total, spans):
            terms = [k for span in spans for k in span]
            body = len(terms) if tail == "in the lanes" else len(terms) // lanes * lanes
            sums = []
            for lane in range(min(lanes, body)):
                start = program.zero() if total is None and from_zero else total
                sums.append(program.chain(start, terms[lane:body:lanes], format, fused, flushes))
                total = None
            total, rest = join(program, sums) if sums else total, terms[body:]
            if rest and tail == "apart":
                return program.add(total, program.chain(None, rest, format, fused, flushes), format, flushes)
            if rest and tail == "in float64":
                return program.convert(program.chain(total, rest, "float64", False, flushes, format), format, flushes)
            return program.chain(total, rest, format, fused, flushes)

        return loop

    def split(self, length):
        """Gives a function from a class's number to the spans of K in each part."""
        how = self.named("split", "none", "even", "even", "serial", "sliced", "stream")
        whole, tiles = range(length), -(-length // self.tile)
        size = self.tile * -(-tiles // self.pick(2, 3, 4))
        if self.said(0.3, "a short last part"):
            size = self.tile * max(1, (tiles - 1) // self.pick(1, 2, 3))
        self.serial = how == "serial"
        cuts = self.tile * self.random.integers(0, tiles + 1, 3)
        self.classes = 3 if how == "stream" else 1

        def parts(number):
            if how == "none":
                return [[whole]]
            if how == "sliced":
                return [spans for warp in (0, 1) if (spans := pieces(whole, self.tile)[warp::2])]
            if how == "stream":
                return [[span] for span in (whole[: cuts[number]], whole[cuts[number] :]) if span]
            return [[span] for span in pieces(whole, size)]

        return parts

    def inner_loop(self):
        self.tile = self.pick(4, 8, 16, 32)
        if self.on_gpu:
            return self.unit_loop()
        if self.dtype == "bfloat16" and self.operation != "sum" and not self.flushes and self.chance(0.4):
            return self.bfloat16_instruction_loop()
        return self.lanes_loop()

    def scaling(self, length):
        if self.operation == "sum" and self.chance(0.2):
            code = OVER if self.named("mean by", "division", "reciprocal") == "division" else TIMES
            self.settings["constant"] = length if code == OVER else np.dtype(self.accumulator).type(1 / length)
            return code
        if self.operation != "sum" and not self.bias and self.said(0.05, "alpha"):
            self.settings["constant"] = self.pick(0.5, 0.75)
            return TIMES
        return None

    def kernel(self):
        loop = self.inner_loop()
        length = self.tile * int(self.random.integers(1, 9)) + self.pick(0, 1, 1, 2, self.random.integers(self.tile))
        length = self.pick(1, 2, 3, 4) if self.said(0.06, "very short") else int(length)
        rows, columns = self.pick((8, 8), (8, 8), (5, 3), (1, 6), (6, 1))
        shape = {"matmul": (rows, length, columns), "matvec": (rows, length)}.get(self.operation, (length,))
        grid = (*(shape[::2] if len(shape) > 1 else ()), 1, 1)[:2]
        parts, scaling = self.split(length), self.scaling(length)
        format, flushes, narrow_result = self.accumulator, self.flushes, self.result != self.accumulator
        partial_format = self.result if self.dtype.startswith("float8") else self.dtype
        is_narrow = partial_format in ("float16", "bfloat16")
        narrow_partials = is_narrow and not self.serial and self.said(0.4 if narrow_result else 0.15, "narrow partials")
        from_zero = self.said(0.4, "parts added to zero")
        last_flushes = flushes or (self.result == "bfloat16" and self.said(0.3, "the last conversion flushes"))

        def program_of(number):
            program = Program()
            bias = program.op(BIAS, self.bias_dtype, flushes=flushes) if self.bias else None
            first, total = bias if self.bias_enters == "first" else None, program.zero() if from_zero else None
            for spans in parts(number):
                partial, first = loop(program, first, spans), None
                if narrow_partials:
                    partial = program.convert(partial, partial_format, flushes)
                total = program.add(total, partial, format, flushes)
                if self.serial:
                    total = program.convert(total, self.result, flushes)
            if scaling is not None:
                total = program.op(scaling, format, total, flushes=flushes)
            if self.bias_enters == "after rounding":
                total = program.convert(total, self.result, flushes)
            if self.bias_enters in ("last", "after rounding"):
                total = program.add(total, bias, format, flushes)
            program.convert(total, self.result, last_flushes)
            return program

        classes = np.add.outer(np.arange(grid[0]) // 4, np.arange(grid[1]) // 4) % self.classes
        programs = [program_of(number) for number in range(self.classes)]
        factors = 1 if self.operation == "sum" else 2
        if "FMA" in self.parts and self.said(0.04, "skips zeros"):
            self.settings["skips_zeros"] = True
        how = factors, self.bias, self.settings, self.bias_dtype, self.parts
        return Kernel(shape, self.dtype, self.result, programs, classes, *how)


def spoiled(kernel, fault):
    """The kernel with something that no spec can state."""
    random = np.random.default_rng(0)

    def run(x, *others):
        if fault == "atomics":
            order = np.roll(np.arange(kernel.length), random.integers(kernel.length))
            return kernel(x[..., order], *[others[0][order], *others[1:]] if others else [])
        if fault == "a dropped tail":
            x = x.copy()
            x[..., -1] = 0
        result = kernel(x, *others)
        if fault == "row-wise scales":
            result[-1] = result[-1] * result.dtype.type(0.75)
        if fault == "swapped rows":
            result[[0, -1]] = result[[-1, 0]]
        return result

    return run


def composed(seed):
    """A kernel, and the function to reveal: the same, or now and then a spoiled one."""
    composer = Composer(seed)
    kernel = composer.kernel()
    if composer.chance(0.95):
        return kernel, kernel
    faults = ["atomics", "a dropped tail"] + (["row-wise scales", "swapped rows"] if kernel.grid[0] > 1 else [])
    return kernel, spoiled(kernel, composer.named("spoiled by", *faults))

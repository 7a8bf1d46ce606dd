"""Calls and time to reveal some real targets. Run as `python -m benchmarks.calls`."""

import fprev

CASES = [
    ("numpy.sum", "float32", (65_536,)),
    ("numpy.sum", "float32", (1_000_000,)),
    ("numpy.dot", "float32", (1_000_000,)),
    ("torch.sum", "float32", (1_000_000,)),
    ("torch.sum", "bfloat16", (100_000,)),
    ("jax.sum", "float32", (70_001,)),
    ("np.cumsum(x[::-1])[-1]", "float32", (5_000,)),
    ("numpy.matmul", "float32", (1024, 1024, 1024)),
    ("sim.matmul", "float16", (128, 4096, 128)),
]


def main() -> None:
    print("| Target | Type | Shape | Status | Calls | For the order | Seconds |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for target, dtype, shape in CASES:
        spec = fprev.reveal(target, dtype=dtype, shape=shape)
        evidence = spec.evidence
        figures = f"{evidence.calls:,} | {evidence.calls_by_phase['order']:,} | {evidence.seconds:.1f}"
        print(f"| `{target}` | {dtype} | {spec.domain.shape_text} | {evidence.status} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

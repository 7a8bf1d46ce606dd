"""Properties of folding, the spec file and replay, on cases that Hypothesis draws and shrinks.

Specs are drawn as the JSON of fprev/model/README.md, with a part for each node. So fprev has no hand in making them.
"""

import json
import math
from importlib.resources import files

import numpy as np
import pytest

import fprev
from fprev.model.summation.folding import fold
from fprev.model.summation.tree import Tree
from tests.support import rational, specs, trees
from tests.support.hidden import bits

hypothesis = pytest.importorskip("hypothesis")
jsonschema = pytest.importorskip("jsonschema")
given, st = hypothesis.given, hypothesis.strategies

SCHEMA = jsonschema.Draft202012Validator(json.loads(files("fprev.model").joinpath("spec.schema.json").read_text()))


def examples(count):
    return hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )


# Trees, as arrays of parents


@st.composite
def any_trees(draw, n, widest):
    builder, nodes = trees.Builder(n), list(range(n))
    while len(nodes) > 1:
        count = draw(st.integers(2, min(widest, len(nodes))))
        children = [nodes.pop(draw(st.integers(0, len(nodes) - 1))) for _ in range(count)]
        nodes.insert(0, builder.join(children))
    return builder.parents


@st.composite
def regular_trees(draw, n, widest):
    """Levels of blocks or of lanes, with ragged ends: what folding turns into loops and shared parts."""
    builder, nodes = trees.Builder(n), list(range(n))
    if draw(st.booleans()):
        nodes.reverse()
    for size in draw(st.lists(st.integers(2, 9), max_size=3)):
        if draw(st.booleans()):
            groups = [nodes[lane::size] for lane in range(min(size, len(nodes)))]
        else:
            groups = [nodes[start : start + size] for start in range(0, len(nodes), size)]
        is_pairwise, width = draw(st.booleans()), draw(st.integers(1, widest - 1))
        nodes = [builder.pairwise(group) if is_pairwise else builder.chain(group, width) for group in groups]
    builder.chain(nodes)
    return builder.parents


@st.composite
def labelled_trees(draw):
    """The steps repeat, but for a few, at each of which a loop must break."""
    parents = draw(any_trees(draw(st.integers(1, 20)), 5) | regular_trees(draw(st.integers(1, 300)), 5))
    steps = np.resize(np.array(draw(st.lists(st.integers(0, 2), min_size=1, max_size=4)), np.int32), len(parents))
    steps[draw(st.lists(st.integers(0, len(parents) - 1), max_size=3))] = 3
    return parents, steps


def children_of(parents):
    children = [[] for _ in parents]
    for node, parent in enumerate(parents[:-1]):
        children[parent].append(node)
    return children


def leaves_under(parents):
    leaves = []
    for node, children in enumerate(children_of(parents)):
        leaves.append(sorted(leaf for child in children for leaf in leaves[child]) or [node])
    return leaves


def step_by_leaves(parents, steps):
    """A tree and its steps in a form that no numbering of the inner nodes affects."""
    return dict(zip(map(tuple, leaves_under(parents)), steps.tolist(), strict=True))


@examples(150)
@given(labelled_trees())
def test_unfolding_gives_back_the_tree_and_its_steps(labelled):
    tree, steps = Tree.with_labels(*labelled)
    unfolded, unfolded_steps = Tree.unfolded(fold(tree, steps), tree.n)
    assert unfolded == tree
    assert step_by_leaves(unfolded.parents, unfolded_steps) == step_by_leaves(*labelled)


@examples(50)
@given(st.data())
def test_renumbering_the_inner_nodes_changes_nothing(data):
    n = data.draw(st.integers(2, 24))
    parents = data.draw(any_trees(n, 4) | regular_trees(n, 4))
    children, order, waiting = children_of(parents), list(range(n)), list(range(n, len(parents)))
    while waiting:  # any node may come next, once its children have numbers
        node = data.draw(st.sampled_from([each for each in waiting if set(children[each]) <= set(order)]))
        waiting.remove(node)
        order.append(node)
    renumbered = [order.index(parents[node]) for node in order[:-1]] + [-1]
    assert Tree(renumbered).parents.tolist() == Tree(parents).parents.tolist()
    assert sorted(leaves_under(Tree(renumbered).parents)) == sorted(leaves_under(parents))


# Specs, as JSON


DTYPES = ["float32", "float64", "float16", "bfloat16"]
MODES = st.sampled_from(["nearest-even", "nearest-away", "toward-zero", "up", "down"])
BITS, EXPONENTS, TRUE = st.integers(10, 40), st.integers(-140, 140), st.just(True)
SELDOM = st.sampled_from([False, False, True])
UNITS = st.fixed_dictionaries(
    {"alignment": BITS, "mode": MODES},
    optional={
        "floor": EXPONENTS,
        "normalises_products": TRUE,
        "normalises_subnormals": TRUE,
        "overflows_to_infinity": TRUE,
        "product_limit": EXPONENTS,
        "odd_even": MODES,
        "late": st.fixed_dictionaries(
            {"sum_bits": BITS, "accumulator_bits": BITS, "mode": MODES}, optional={"drops_beyond": BITS}
        ),
    },
)


@st.composite
def roundings(draw, formats):
    """Defaults come often, since they take replay's fast paths."""
    drawn = {
        "format": draw(st.sampled_from(formats)),
        "mode": draw(st.sampled_from([None, None, None, "down", "up", "toward-zero", "nearest-away"])),
        "flush": draw(st.sampled_from([None, None, "before-rounding", "after-rounding"])),
    }
    return without_defaults(drawn)


def without_defaults(fields):
    return {name: value for name, value in fields.items() if value}


def roundings_near(dtype):
    """Mostly to the operands' own type, whose edges their values reach."""
    return roundings([dtype]) | roundings([*DTYPES, "tf32", "e6m13", "x87", "float128"])


@st.composite
def leaf_steps(draw, dtype, factors):
    step = {"round": draw(st.lists(roundings_near(dtype), max_size=1)), "plus_zero": draw(SELDOM)}
    if draw(st.booleans()):
        step["factors"] = [
            draw(roundings(["bfloat16", "float16", "tf32"])) | {"padded": factors == 2 and draw(SELDOM)}
            for _ in range(factors)
        ]
    return without_defaults(step)


@st.composite
def addition_steps(draw, dtype):
    step = {
        "round": draw(st.lists(roundings_near(dtype), min_size=1, max_size=2)),
        "plus_zero": draw(SELDOM),
        "carry": draw(st.sampled_from([None, None, "passed", "settled"])),
    }
    return without_defaults(step)


UNIT_STEPS = st.fixed_dictionaries(
    {"unit": UNITS, "round": st.lists(roundings(["float32", "float16"]), min_size=1, max_size=1)}
)
CONSTANTS = st.sampled_from([3.0, 0.5, 0.1, 1 / 3]).map(float.hex)
SCALINGS = st.dictionaries(st.sampled_from(["multiply", "divide"]), CONSTANTS, max_size=1)


@st.composite
def output_classes(draw, domain, has_unit):
    length, has_bias = domain["shape"][min(1, len(domain["shape"]) - 1)], domain["bias"] is not None
    n, widest = length + has_bias, 5 if has_unit else 2
    parents = draw(any_trees(n, widest) | regular_trees(n, widest))
    leaves, steps, dtype = leaves_under(parents), [], domain["dtypes"][0]

    def numbered(strategy, most):
        """Few steps for many nodes, so that parts repeat."""
        drawn = draw(st.lists(strategy, min_size=1, max_size=most))
        steps.extend(drawn)
        return st.sampled_from(range(len(steps) - len(drawn), len(steps)))

    if has_unit:
        terms, additions = numbered(st.just({}), 1), numbered(UNIT_STEPS, 1)
    else:
        terms = numbered(leaf_steps(dtype, 1 if domain["op"] == "sum" else 2), 2)
        additions = numbered(addition_steps(dtype), 2)
    parts = [{"leaf": draw(terms)} for _ in range(length)]
    if has_bias:
        parts.append({"leaf": draw(terms if has_unit else numbered(leaf_steps(dtype, 1), 1))})
    for children in children_of(parents)[n:]:
        # The running sum, whose carry a node takes over, is its largest child.
        by_size = sorted(children, key=lambda child: (-len(leaves[child]), leaves[child][0]))
        first, *others = [[child, child if child < n else 0] for child in by_size]
        parts.append({"start": first, "then": [{"add": others, "step": draw(additions)}]})
    finish = draw(SCALINGS) | {"plus_zero": draw(st.booleans()), "round": [draw(roundings([domain["out_dtype"]]))]}
    return {"steps": steps, "finish": finish, "parts": parts}


def document_of(domain, classes, class_of_output):
    rows, columns = np.shape(class_of_output)
    at = [0, 0] if domain["op"] == "matmul" else []
    return {
        "format": "fprev-spec",
        "version": 1,
        "target": "drawn",
        "fingerprint": None,
        "domain": domain,
        "evidence": {
            "status": "exact",
            "method": "drawn",
            "seed": 0,
            "calls": 0,
            "calls_by_phase": {},
            "seconds": 0.0,
            "checks": {},
            "special_values": [],
            "not_observable": [],
            "recordings": [{"seed": 0, "output": at, "value": "nan"}],
        },
        "environment": {},
        "at": at,
        "outputs": {
            "rows": [[[row, row + 1, 1]] for row in range(rows)],
            "columns": [[[column, column + 1, 1]] for column in range(columns)],
            "classes": class_of_output,
        },
        "classes": classes,
    }


@st.composite
def documents(draw, ops, may_have_units):
    op = draw(st.sampled_from(ops))
    has_unit = may_have_units and op != "sum" and draw(st.booleans())
    dtype = draw(st.sampled_from(["float16", "bfloat16"] if has_unit else DTYPES))
    bias = None if op == "sum" else draw(st.sampled_from([None, "full"]))
    operands = 1 if op == "sum" else 3 if bias else 2
    shape, grid = [draw(st.integers(1, 10))], (1, 1)
    if op == "matmul":
        grid = draw(st.integers(1, 3)), draw(st.integers(1, 20))  # wide enough to fill a vector of lanes
        shape = [grid[0], *shape, grid[1]]
    domain = {
        "op": op,
        "shape": shape,
        "dtypes": [dtype] * operands,
        "out_dtype": draw(st.sampled_from([dtype, "float64"])),
        "out_dtype_asked": False,
        "layouts": ["C"] * operands,
        "bias": bias,
        "device": "cpu",
        "settings": {},
    }
    # As at the edge of a tile, a last corner of the outputs may have a class of its own.
    class_of_output = np.zeros(grid, int)
    class_of_output[draw(st.integers(0, grid[0] - 1)) :, draw(st.integers(1, grid[1])) :] = 1
    classes = [draw(output_classes(domain, has_unit)) for _ in range(class_of_output.max() + 1)]
    return document_of(domain, classes, class_of_output.tolist())


# Operands


def kinds_of_values(dtype):
    """A strategy for each kind. Terms must be close in size, or the largest alone decides every sum."""
    fraction_bits, least, most = rational.fields(dtype)
    ulp = 2.0**-fraction_bits

    def few_bits(*exponents):
        """These give ties and cancellation."""
        significands = [1, -1, 1 + ulp, -1 - ulp, 1.5, -1.5, 2 - ulp, ulp - 2]
        return st.sampled_from([math.ldexp(each, exponent) for exponent in exponents for each in significands])

    return {
        "ordinary": st.integers(-(2 ** (fraction_bits + 1)), 2 ** (fraction_bits + 1)).map(lambda units: units * ulp),
        "ties": few_bits(0, -1, -fraction_bits, -fraction_bits - 1),
        "tiny": few_bits(least, least - 1, least - fraction_bits),
        "huge": few_bits(most, most - 1),
        "zeros": st.sampled_from([0.0, -0.0, 1.0, -1.0]),
        "special": st.sampled_from([1.0, -1.0, 0.0, -0.0, math.inf, -math.inf, math.nan]),
    }


VALUES = {dtype: kinds_of_values(dtype) for dtype in DTYPES}
KINDS = list(VALUES["float32"])


@st.composite
def operands_for(draw, domain, kind):
    arrays = []
    for operand, (shape, format) in enumerate(zip(domain.operand_shapes, domain.dtypes, strict=True)):
        # A second factor near 1 keeps the products at the edge that the first is at.
        own = "ordinary" if operand == 1 and kind in ("tiny", "huge") else kind
        # A large operand repeats a prime number of values, so that its rows and columns still differ.
        count = min(math.prod(shape), 23)
        values = draw(st.lists(VALUES[format.name][own], min_size=count, max_size=count))
        arrays.append(np.resize(values, shape).astype(format.dtype))
    return arrays


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "spec.json"


def loaded(document, path):
    path.write_text(json.dumps(document))
    return fprev.load(path)


ANY_DOCUMENTS = documents(["sum", "dot", "matmul"], may_have_units=True)


@examples(50)
@given(ANY_DOCUMENTS, st.sampled_from(KINDS), st.data())
def test_saving_and_loading_changes_nothing(path, document, kind, data):
    spec = loaded(document, path)
    spec.save(path)
    SCHEMA.validate(json.loads(path.read_text()))
    again = fprev.load(path)
    assert (again.fingerprint, again.domain, again.evidence.status) == (spec.fingerprint, spec.domain, "exact")
    assert again.classes == spec.classes
    assert again.outputs.grid().tolist() == document["outputs"]["classes"]
    assert again.to_json() == spec.to_json()
    arrays = data.draw(operands_for(spec.domain, kind))
    assert bits(specs.replay(again, arrays)) == bits(specs.replay(spec, arrays))


@examples(15)
@given(ANY_DOCUMENTS, st.data())
def test_reformatting_a_file_changes_nothing(path, document, data):
    def shuffled(pairs):
        return dict(data.draw(st.permutations(pairs)))

    spec = loaded(document, path)
    spec.save(path)
    reordered = json.loads(path.read_text(), object_pairs_hook=shuffled)
    text = json.dumps(reordered, indent=data.draw(st.sampled_from([None, 0, 4, "\t"])))
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    path.write_text(text, encoding, newline=data.draw(st.sampled_from(["\n", "\r\n"])))
    assert fprev.load(path).to_json() == spec.to_json()


@examples(120)
@given(documents(["sum", "dot"], may_have_units=False), st.data())
def test_replay_agrees_with_exact_rationals(path, document, data):
    spec = loaded(document, path)
    for kind in KINDS:
        arrays = data.draw(operands_for(spec.domain, kind))
        expected = rational.replay(document, 0, *(array.astype(float).tolist() for array in arrays))
        assert bits(specs.replay(spec, arrays)) == bits(expected)


@examples(30)
@given(documents(["matmul"], may_have_units=True), st.sampled_from(KINDS), st.data())
def test_each_output_of_a_product_is_its_dot_product(path, document, kind, data):
    product = loaded(document, path)
    dot_domain = document["domain"] | {"op": "dot", "shape": [product.domain.length]}
    dots = [loaded(document_of(dot_domain, [each], [[0]]), path) for each in document["classes"]]
    a, b, *bias = data.draw(operands_for(product.domain, kind))
    expected = [
        [dots[number].replay(a[i], b[:, j], *(c[i, j] for c in bias)) for j, number in enumerate(row)]
        for i, row in enumerate(document["outputs"]["classes"])
    ]
    assert bits(product.replay(a, b, *bias)) == bits(expected)

import numpy as np
import pytest

from fprev.analysis.describe.order import contrast, describe_order, order_of
from fprev.model.summation.tree import Tree
from tests.support import trees


def built(n, plan):
    builder = trees.Builder(n)
    plan(builder)
    return builder.parents


def lanes(builder, indices, count):
    return builder.pairwise([builder.chain(indices[lane::count]) for lane in range(count)])


def halved(builder, terms):
    half = len(terms) // 16 * 8
    if len(terms) > 128:
        return builder.join([halved(builder, terms[:half]), halved(builder, terms[half:])])
    return builder.chain([lanes(builder, terms[: len(terms) // 8 * 8], 8), *terms[len(terms) // 8 * 8 :]])


def in_runs(builder, terms):
    sums = [builder.chain([builder.chain(terms[lane::4][i : i + 16]) for i in range(0, 256, 16)]) for lane in range(4)]
    return builder.join([builder.join(sums[::2]), builder.join(sums[1::2])])


def folded_then_narrower(builder):
    sums = [builder.chain(range(lane, 40, 4)) for lane in range(4)]
    return builder.chain([builder.join([builder.chain([builder.join(sums[at::2]), 40 + at]) for at in range(2)]), 42])


CASES = {
    "a single term": [-1],
    "left to right": trees.chain(1000),
    "right to left": trees.chain(1000, reverse=True),
    "one running sum, in the order 0, 1, 3, 2, 4, 5": built(6, lambda b: b.chain([0, 1, 3, 2, 4, 5])),
    "one running sum, each 2 terms in the order 1, 0": built(40, lambda b: b.chain([i ^ 1 for i in range(40)])),
    "pairwise": built(64, lambda b: b.pairwise(range(64))),
    "4 lanes, combined pairwise": built(42, lambda b: lanes(b, range(42), 4)),
    "3 lanes, combined left to right": built(30, lambda b: b.chain([b.chain(range(i, 30, 3)) for i in range(3)])),
    "2 lanes, added; 3 more terms added to the total, one by one": built(
        23, lambda b: b.chain([lanes(b, range(20), 2), 20, 21, 22])
    ),
    "2 lanes; 4 more terms in lane 0; lanes added": built(
        100, lambda b: b.join([b.chain([*range(0, 96, 2), 96, 97, 98, 99]), b.chain(range(1, 96, 2))])
    ),
    "4 lanes, combined pairwise, the farthest first; 2 more terms in 2 sums of 2 lanes, from lane 0; "
    "1 more term added to the total": built(43, folded_then_narrower),
    "the first 8 pairwise; 5 more terms added to the total, one by one": built(13, lambda b: halved(b, range(13))),
    "5 blocks of 10, combined left to right; in each block: left to right": built(
        50, lambda b: b.chain([b.chain(range(i, i + 10)) for i in range(0, 50, 10)])
    ),
    "4 blocks of 16, combined pairwise; in each block: 2 lanes, added": built(
        64, lambda b: b.pairwise([lanes(b, range(i, i + 16), 2) for i in range(0, 64, 16)])
    ),
    "4 blocks of 72 to 84, from halving, rounded down to multiples of 8; in each block: 8 lanes, combined pairwise; "
    "in the last block: 4 more terms added to the total, one by one": built(300, lambda b: halved(b, range(300))),
    "2 equal parts, added; in each part: 4 lanes, each summed in runs of 16, lanes combined pairwise, the farthest "
    "first": built(2048, lambda b: b.join([in_runs(b, range(1024)), in_runs(b, range(1024, 2048))])),
    "4 groups of 8 and 1 group of 3, each fused with the running sum, left to right": trees.chain(35, 8),
    "8 terms in one fused step": trees.chain(8, 8),
}


@pytest.mark.parametrize("words", CASES)
def test_words_come_from_the_shape(words):
    assert describe_order(Tree(CASES[words])) == words


@pytest.mark.parametrize("seed", range(6))
def test_one_swap_changes_the_words(seed):
    random = np.random.default_rng(seed)
    for words, parents in list(CASES.items())[1:-1]:
        swapped = Tree(trees.with_swap(parents, random, nearby=seed % 2)[0])
        assert (describe_order(swapped) == words) == (swapped == Tree(parents))


def test_irregular_trees_are_called_so_and_still_read_differently():
    words = {describe_order(Tree(trees.irregular(500, np.random.default_rng(seed)))) for seed in range(8)}
    assert len(words) == 8 and all(each.startswith("an irregular tree of height") for each in words)


def test_interleaved_groups_are_not_called_left_to_right():
    parents = built(9, lambda b: b.chain([b.join([b.join([0, 1, 4, 5]), 2, 3, 6, 7]), 8]))
    assert describe_order(Tree(parents)).startswith("an irregular tree of height 3, with nodes of up to 5 inputs")


def test_a_bias_is_no_term():
    first, last = built(9, lambda b: b.chain([8, *range(8)])), trees.chain(9)
    assert describe_order(Tree(first), has_bias=True) == "left to right; the bias starts the sum"
    assert describe_order(Tree(last), has_bias=True) == "left to right; the bias is added last"


def test_two_folds_of_one_length_read_differently():
    def folded(half):
        def plan(builder):
            sums = list(range(11))
            while len(sums) > 1:
                h = half(len(sums))
                sums = [
                    builder.join([it, sums[at + h]]) if at + h < len(sums) else it for at, it in enumerate(sums[:h])
                ]

        return describe_order(Tree(built(11, plan)))

    assert folded(lambda n: 1 << (n - 1).bit_length() - 1) == "pairwise, the farthest first"
    assert "farthest" not in folded(lambda n: (n + 1) // 2)


def test_a_contrast_does_not_take_a_block_for_the_whole():
    blocks = built(96, lambda b: b.pairwise([b.chain(range(i, i + 8)) for i in range(0, 96, 8)]))
    words = contrast(order_of(Tree(blocks)), order_of(Tree(built(96, lambda b: b.pairwise(range(96))))))
    assert words == "A splits the sum into 12 blocks of 8, combined pairwise, and B does not split it"


def test_a_contrast_is_one_short_clause():
    def against(a, b):
        return contrast(*(order_of(Tree(built(128, each))) for each in (a, b)))

    assert against(lambda b: lanes(b, range(128), 8), lambda b: lanes(b, range(128), 32)) == "A uses 8 lanes, B uses 32"
    assert against(lambda b: lanes(b, range(128), 8), lambda b: b.chain(range(128))) == (
        "A uses 8 lanes, B adds left to right"
    )
    assert against(
        lambda b: lanes(b, range(128), 4), lambda b: b.chain([b.chain(range(i, 128, 4)) for i in range(4)])
    ) == ("A has lanes combined pairwise, B has lanes combined left to right")


def test_many_blocks_that_are_halved_as_in_pytorchs_cuda_sum():
    def plan(builder):
        sums = [builder.chain(range(start, start + 8)) for start in range(0, 4096, 8)]
        while half := len(sums) // 2:
            sums = [builder.join([sums[at], sums[at + half]]) for at in range(half)]

    words = describe_order(Tree(built(4096, plan)))
    assert words == "512 blocks of 8, combined pairwise, the farthest first; in each block: left to right"

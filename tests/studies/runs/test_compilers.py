"""Seeing inside torch.compile, ONNX Runtime and JAX. Whether two right runs differ depends on the processor."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pandas
import pytest
import torch

import fprev
from tests.support.models import randn
from tests.support.planted_models.judging import faults_of
from tests.support.planted_models.runtimes import case_in
from tests.support.runtimes import exported, session_of, transformer_in_jax, transformer_in_pytorch

BUGS = ("epsilon", "transposed", "gelu")
X = jax.numpy.asarray(randn(8, 100).numpy())


def found(report):
    return [(each.op, *each.causes) for each in report.sources]


def assert_explained(report):
    assert (report.only_rounding, report.complete) == (True, True), report
    assert report.same or report.sources
    assert all(each.causes and "unknown" not in each.causes for each in report.sources), report


# JAX


def test_a_product_that_xla_fuses_into_an_addition():
    def function(x):
        return jax.nn.softmax(x * 0.3 + 0.1)

    report = fprev.explain(lambda: function(X), lambda: jax.jit(function)(X), try_fixes=True)
    assert_explained(report)
    line = function.__code__.co_firstlineno + 1
    assert report.same or (found(report)[0], report.sources[0].module) == (
        ("jax.add", "fma"),
        f"{Path(__file__).name}:{line}",
    )
    for fix in report.fixes[:1]:
        with fix.applied():
            assert np.array_equal(function(X), jax.jit(function)(X))


def test_a_division_that_xla_makes_a_product():
    report = fprev.explain(lambda: X / 3, jax.jit(lambda x=X: jax.lax.optimization_barrier(x) / 3))
    assert_explained(report)
    assert report.same or found(report) == [("jax.div", "scaling")]


def test_a_planted_order_in_jax_is_found_under_jit_and_vmap():
    def forwards(row):
        return jax.lax.scan(lambda total, term: (total + term, None), 0.0, row)[0]

    report = fprev.explain(
        lambda: forwards(X[2, :12]) + X[2], lambda: jax.jit(jax.vmap(forwards))(X[:, 11::-1])[2] + X[2]
    )
    assert report.only_rounding and (report.same or report.sources)


@pytest.mark.parametrize("transform", ["jit", "vmap", "jit of vmap", "grad"])
def test_a_transformer_in_jax(transform):
    model, x = transformer_in_jax()
    slope = jax.grad(lambda x: model(x).sum())
    sides = {
        "jit": (lambda: model(x[1]), lambda: jax.jit(model)(x[1])),
        "vmap": (lambda: model(x[1]), lambda: jax.vmap(model)(x)[1]),
        "jit of vmap": (lambda: jax.jit(model)(x[1]), lambda: np.asarray(jax.jit(jax.vmap(model))(x))[1]),
        "grad": (lambda: slope(x[1]), lambda: jax.jit(slope)(x[1])),
    }
    assert_explained(fprev.explain(*sides[transform]))


def test_constants_in_16_bits_are_not_taken_for_a_bug():
    def function(x):
        return (x * 0.3).astype("float32") * 1.7

    x = X.astype("bfloat16")
    assert_explained(fprev.explain(lambda: function(x), lambda: jax.jit(function)(x)))


def test_constants_that_python_folded_are_not_taken_for_a_bug():
    first, second = 48**-0.5, 1.4426950408889634
    assert fprev.explain(lambda: X * first * second, lambda: X * (first * second)).only_rounding is not False


def test_a_loop_under_vmap_ends_row_by_row():
    def grown(x):
        return jax.lax.while_loop(lambda own: own < 100, lambda own: own * 2, x)

    starts = jax.numpy.array([1.5, 40.0, 7.0])
    report = fprev.explain(lambda: jax.numpy.stack(list(map(grown, starts))), lambda: jax.vmap(grown)(starts))
    assert (report.same, report.only_rounding, report.sources) == (True, True, ()), report


def test_what_cannot_be_done_in_jax_is_refused():
    with pytest.raises(fprev.FprevError, match="cannot follow JAX's refs"):
        fprev.explain(lambda: jax.new_ref(X)[...], lambda: X + 0)
    with pytest.raises(fprev.FprevError, match="threads cannot act"):
        fprev.explain(fprev.Run(lambda: X + 0, settings={"threads": 1}), lambda: X + 0)


def test_loops_branches_and_keys_run_as_they_do_alone():
    @jax.jit
    def function(x):
        noise = jax.random.normal(jax.random.key(0), x.shape)
        looped = jax.lax.fori_loop(0, 3, lambda turn, it: it * 0.5 + turn, x + noise)
        waited = jax.lax.while_loop(lambda it: it.max() < 50, lambda it: it * 2, looped)
        rows = jax.lax.scan(lambda total, row: (total + row, total), x[0], waited, reverse=True)[1]
        return jax.lax.cond(x[0, 0] > 0, jax.numpy.sin, jax.numpy.cos, rows), jax.numpy.asarray(2.0) * x.astype(
            "bfloat16"
        )

    report = fprev.explain(lambda: function(X), lambda: function(X))
    assert report.same and report.complete and not report.sources
    assert not report.baselines[0].changes_in_pieces or report.only_rounding


# ONNX Runtime


def test_an_export_first_differs_in_its_layer_norm():
    torch.manual_seed(0)
    model, x = (
        torch.nn.Sequential(torch.nn.LayerNorm(96), torch.nn.Linear(96, 100), torch.nn.ReLU()).eval(),
        randn(8, 96),
    )
    session = session_of(model, x)
    report = fprev.explain(torch.no_grad()(lambda: model(x)), lambda: session.run(None, {"x": x.numpy()})[0])
    assert_explained(report)
    assert {each.op for each in report.sources} <= {"aten.native_layer_norm", "aten.addmm"}
    assert (report.sources[0].op, report.sources[0].module) == ("aten.native_layer_norm", "0")


def test_pytorch_may_come_before_and_after_a_session():
    model, x = transformer_in_pytorch()
    session = session_of(model, x[0])

    def around(inner):
        return lambda: inner(x[0].tanh())[1:].mean(0)

    assert_explained(
        fprev.explain(around(model), around(lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])))
    )


def test_two_levels_of_one_file_and_the_fix_between_runtimes(cli):
    model, x = transformer_in_pytorch()
    Path("model.onnx").write_bytes(exported(model, x[0]))
    answer = cli("explain model.onnx --vary optimisation=none,all")
    assert answer.status == 0 or "only rounding" in answer.out, answer
    assert "MAY BE MORE" not in answer.out and "ONNX Runtime" in answer.out
    assert "takes no tokens" in cli("explain model.onnx --arg tokens=3").err


def test_an_optimiser_that_approximates_is_not_called_rounding():
    x = randn(4, 32)
    # That version writes a GELU out, for the optimiser to fuse.
    file = exported(torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU()), x, opset_version=17)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    a, b = (onnxruntime.InferenceSession(file, each) for each in (None, options))
    feeds = {"x": x.numpy()}
    report = fprev.explain(lambda: a.run(None, feeds), lambda: b.run(None, feeds))
    assert (report.same, report.only_rounding) == (False, None), report


def test_a_setting_reaches_a_session_or_is_refused(monkeypatch):
    x = randn(4, 8)
    session = session_of(torch.nn.Linear(8, 3), x)
    seen = set()
    real = onnxruntime.InferenceSession.__init__

    def noting(self, source, options=None, *args, **kwargs):
        seen.add(options.intra_op_num_threads)
        real(self, source, options, *args, **kwargs)

    def with_a_binding():
        binding = session.io_binding()
        binding.bind_cpu_input("x", x.numpy())
        binding.bind_output(session.get_outputs()[0].name)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", noting)
    run = fprev.Run(lambda: session.run(None, {"x": x.numpy()}), settings={"threads": 1})
    assert fprev.explain(run, run).same and seen == {1}
    with pytest.raises(fprev.FprevError, match="optimisation cannot act"):
        fprev.explain(fprev.Run(with_a_binding, settings={"optimisation": "none"}), with_a_binding)


def test_only_the_batch_of_a_file_is_cut_to_its_first_sample(cli):
    class Totals(torch.nn.Module):
        def __init__(self, last):
            super().__init__()
            self.scales = torch.tensor([1, 2, last])

        def forward(self, x):
            return x.sum(0) * self.scales

    for name, last in (("a", 3.0), ("b", 4.0)):
        Path(f"{name}.onnx").write_bytes(exported(Totals(last), randn(2, 3), dynamic_axes={"x": {0: "batch"}}))
    assert fprev.explain("a.onnx", "b.onnx").same is False
    for arguments, message in (({"size": 4}, "size changes nothing"), ({"inputs": "b.onnx"}, "takes an .npz file")):
        with pytest.raises(fprev.FprevError, match=message):
            fprev.explain(fprev.Run("a.onnx", arguments), "a.onnx")


def test_a_session_is_left_as_it_was():
    model, x = transformer_in_pytorch()
    session = session_of(model, x[0])
    fprev.explain(*[lambda: session.run(None, {"x": x[0].numpy()})] * 2, causes=False)
    assert "run" not in vars(onnxruntime.InferenceSession)
    assert not session.get_session_options().optimized_model_filepath


def test_a_file_is_revealed_with_its_weights_kept_constant(tmp_path):
    layer, x = torch.nn.Linear(300, 8, bias=False), randn(1, 300)
    (path := tmp_path / "layer.onnx").write_bytes(exported(layer, x))
    spec = fprev.reveal(str(path))
    real = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0]
    assert spec.exact and np.array_equal(spec.replay(x.numpy(), layer.weight.detach().numpy().T), real)


# Ports


def side_in(runtime, bug=None):
    if runtime == "jax":
        model, x = transformer_in_jax(bug=bug)
        return lambda: jax.jit(model)(x[0])
    model, x = transformer_in_pytorch(bug=bug)
    if runtime == "onnx":
        session = session_of(model, x[0])
        return lambda: session.run(None, {"x": x[0].numpy()})[0]
    return lambda: model(x[0])


@pytest.mark.parametrize("runtime", ["onnx", "jax"])
def test_a_right_port_only_rounds(runtime):
    assert_explained(fprev.explain(side_in("torch"), side_in(runtime)))


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("runtime", ["onnx", "jax"])
def test_a_wrong_port_is_told_from_rounding(runtime, bug):
    report = fprev.explain(side_in("torch"), side_in(runtime, bug), causes=False)
    assert report.only_rounding is False, report
    place = {"epsilon": "0.norm", "transposed": "0.out", "gelu": "0.act"}[bug]
    assert report.complete, report
    assert {each.module for each in report.sources if each.only_rounding is not True} == {place}, report


@pytest.mark.parametrize("runtime, seed", [("onnx", 8), ("onnx", 25), ("onnx", 112), ("jax", 2), ("jax", 3)])
def test_no_innocent_call_is_blamed_for_a_planted_bug(runtime, seed):
    case = case_in(runtime, seed)
    report = fprev.explain(case.a, case.b, causes=False)
    assert report.only_rounding is False and not faults_of(case, report), f"{case.title}\n{report}"


def against_its_export(ours, theirs, x):
    session = session_of(theirs.eval(), x)
    ours = ours.eval().requires_grad_(False)
    return fprev.explain(lambda: ours(x), lambda: session.run(None, {"x": x.numpy()})[0], causes=False)


def convolutional(activation):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        norm = torch.nn.BatchNorm2d(8)
        norm.running_var.uniform_(0.5, 2)
        return torch.nn.Sequential(
            torch.nn.Conv2d(3, 8, 3), norm, activation, torch.nn.Flatten(), torch.nn.Linear(288, 5)
        )


def test_an_export_is_followed_past_a_batch_norm_that_it_folded():
    model = convolutional(torch.nn.Tanh())
    report = against_its_export(model, model, randn(2, 3, 8, 8))
    assert (report.only_rounding, report.complete) == (None, True), report
    assert (found(report)[0], report.sources[0].module) == (("aten.convolution", "precision", "operators"), "0")


def test_a_bug_between_folded_modules_is_laid_on_none_of_them():
    report = against_its_export(convolutional(torch.nn.Tanh()), convolutional(torch.nn.ReLU()), randn(2, 3, 8, 8))
    assert (report.only_rounding, found(report)[0]) == (False, ("opaque", "not rounding")), report


def test_a_product_whose_result_the_export_reshapes():
    model = torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.Unflatten(2, (4, 6)), torch.nn.Softmax(-1))
    report = against_its_export(model, model, randn(2, 5, 16))
    assert (report.only_rounding, report.complete) == (True, True), report


# torch.compile


def test_a_region_that_cannot_be_followed_blames_no_call():
    """Inductor draws its own random numbers, and reuses the memory of the products that fprev sees."""
    layers = (torch.nn.Linear(16, 16), torch.nn.Dropout(), torch.nn.LayerNorm(16), torch.nn.Linear(16, 16))
    model, x = torch.nn.Sequential(*layers).requires_grad_(False), randn(8, 16)
    compiled = torch.compile(model)
    report = fprev.explain(lambda: model(x), lambda: compiled(x), causes=False)
    assert not report.complete and report.only_rounding is not True
    assert {each.op for each in report.sources} == {"opaque"}, report


def test_a_rounding_that_inductor_skips():
    x, y = randn(8, 64).bfloat16(), randn(9, 64).bfloat16()[1:]

    def gated(x):
        low, high = (x * y).split(32, -1)
        return low + high

    compiled = torch.compile(gated)
    report = fprev.explain(lambda: gated(x), lambda: compiled(x), try_fixes=True)
    assert_explained(report)
    assert found(report) == [("aten.mul", "precision")]
    with next(each for each in report.fixes if "emulate_precision_casts" in each.fix and each.same).applied():
        assert torch.equal(gated(x), compiled(x))
    assert not torch.equal(gated(x), compiled(x))


def test_the_module_at_fault_is_kept_eager():
    class Gated(torch.nn.Module):
        def forward(self, x):
            low, high = (x * x.flip(0)).split(32, -1)
            return low + high

    model, x = torch.nn.Sequential(Gated(), torch.nn.ReLU()), randn(4, 64).bfloat16()
    compiled = torch.compile(model)
    report = fprev.explain(lambda: model(x), lambda: compiled(x), try_fixes=True, causes=False)
    fix = next(each for each in report.fixes if each.fix == "--set eager=Gated")
    assert fix.same and fix.code == "Gated.forward = torch.compiler.disable(Gated.forward)"
    with fix.applied():
        assert torch.equal(model(x), compiled(x))
    assert not torch.equal(model(x), compiled(x))
    with pytest.raises(fprev.FprevError, match="no class of module is named Gate"):
        fprev.explain(lambda: model(x), fprev.Run(lambda: compiled(x), settings={"eager": "Gate"}))


def test_a_kernel_is_named_by_the_operator_at_fault_forward_and_backward():
    class Broken(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.weigh = torch.nn.Linear(100, 100), torch.nn.Softmax(-1)

        def forward(self, x):
            hidden = self.layer(x)
            torch._dynamo.graph_break()
            return self.weigh(hidden.relu() * 2).neg().abs() * x + 1

    model, x = Broken(), randn(8, 100)

    def run_of(model):
        def run():
            output = model(x)
            return output, torch.autograd.grad(output, model.layer.weight, x)

        return run

    report = fprev.explain(run_of(model), run_of(torch.compile(model)), causes=False)
    assert (report.only_rounding, report.complete) == (True, True), report
    assert (report.sources[0].op, report.sources[0].module) == ("aten._softmax", "weigh")
    assert not {"aten.abs", "aten.add", "aten.neg"} & {each.op for each in report.sources}


def test_a_compiler_that_computes_something_else_is_not_called_rounding():
    x = randn(8, 100)
    dropped = torch.compile(lambda x: torch.nn.functional.dropout(x) + 1)
    report = fprev.explain(lambda: torch.nn.functional.dropout(x) + 1, lambda: dropped(x), causes=False)
    assert report.only_rounding is not True and not report.complete


# Other libraries


def test_code_that_changes_a_little_when_compiled_is_not_called_rounding():
    def function(x):
        return torch.nn.functional.layer_norm(x, (16,), eps=1e-6 if torch.compiler.is_compiling() else 1e-5)

    x, compiled = randn(4, 16), torch.compile(function)
    assert fprev.explain(lambda: function(x), lambda: compiled(x)).only_rounding is not True


def test_a_function_of_none_of_them_gets_its_verdict_and_the_next_command():
    terms = np.float32([2**24, 1, 1, -(2**24)])

    def table(order):
        return lambda: pandas.DataFrame({"total": [np.cumsum(terms[order])[-1]], "name": ["one"]})

    report = fprev.explain(table([0, 1, 2, 3]), table([0, 3, 1, 2]))
    assert (report.same, report.only_rounding, report.complete) == (False, None, False)
    assert "differ, by up to 2" in str(report) and "fprev diff" in str(report)
    assert fprev.explain(table([0, 1]), table([1, 0])).same


def test_it_is_seen_to_differ_from_itself():
    def fresh():
        return np.random.default_rng().random(5)

    assert found(fprev.explain(fresh, lambda: np.zeros(5))) == [("opaque", "nondeterministic")]


def test_jax_needs_no_pytorch():
    program = """
import sys
sys.modules["torch"] = None
import fprev, jax
x = jax.numpy.arange(100.0) / 7
report = fprev.explain(lambda: x * 2, lambda: jax.jit(lambda x: x * 3)(x))
assert report.only_rounding is False and report.sources[0].op == "jax.mul", report
"""
    subprocess.run([sys.executable, "-P", "-c", program], check=True)

"""`explain` and `record` leave all that a run can reach as it was, or else say what they could not put back."""

import array
import collections
import copy
import dataclasses
import functools
import importlib
import itertools
import logging
import os
import queue
import random
import signal
import subprocess
import sys
import tempfile
import threading
import types
import warnings

import numpy as np
import pytest
import torch
import transformers
from fprev_backends.torch_tracing.undoing import byte_copies
from torch import nn

import fprev

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))


def values(model):
    return {name: each.tolist() for name, each in model.state_dict().items()}


def same(a, b):
    return fprev.explain(a, b, causes=False).same


def repeats(function):
    """Every call, watched or not, starts from the same state."""
    return same(function, function)


def doing(change):
    def run():
        change()
        return X + 1

    return run


class Unseen:
    """A tally that fprev leaves alone, as it does a file's position."""

    def __init__(self):
        self._marks = queue.Queue()

    def add(self):
        self._marks.put(None)
        return self.count()

    def count(self):
        return self._marks.qsize()


# Models


@pytest.mark.filterwarnings("ignore")
def test_a_model_that_is_quantised_in_place():
    model = network().eval()
    layers = list(model)
    before = values(model)

    def quantised():
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)(X)

    assert same(quantised, lambda: model(X)) is False
    assert list(model) == layers
    assert values(model) == before


def test_a_parametrisation_which_changes_the_class():
    model = network()
    before = values(model)

    def squashed():
        nn.utils.parametrize.register_parametrization(model[0], "weight", nn.Tanh())
        return model(X)

    assert same(squashed, lambda: model(X)) is False
    assert type(model[0]) is nn.Linear
    assert values(model) == before


def test_hooks():
    model = network()
    calls = Unseen()

    def hooked():
        model[0].register_forward_hook(lambda module, inputs, output: output * 2)
        nn.modules.module.register_module_forward_hook(lambda *_: calls.add() and None)
        model[0].weight.register_hook(lambda gradient: calls.add() and None)
        model[0].bias.register_post_accumulate_grad_hook(lambda bias: calls.add() and None)
        return model(X)

    before = model(X)
    assert same(hooked, lambda: model(X)) is False
    count = calls.count()
    model(X).sum().backward()
    assert calls.count() == count
    assert torch.equal(model(X), before)


def test_requires_grad():
    model = network()
    x = X.clone()
    total = torch.zeros(())

    def run():
        model[0].requires_grad_(False)
        total.add_(model(x.requires_grad_()).sum())
        return total

    assert repeats(run)
    assert model[0].weight.requires_grad and not x.requires_grad
    assert (total.item(), total.grad_fn, total.requires_grad) == (0, None, False)


def test_a_cast_of_a_model_that_has_gradients():
    model = network()
    model(X).sum().backward()
    gradient = model[0].weight.grad
    before = values(model), gradient.tolist()
    assert same(lambda: model.bfloat16()(X.bfloat16()).float(), lambda: model(X)) is False
    assert (values(model), gradient.tolist()) == before
    assert model[0].weight.grad is gradient


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_model():
    model = torch.jit.script(nn.BatchNorm1d(8))
    before = values(model)
    assert repeats(doing(lambda: in_a_thread(lambda: (model(X), model.eval()))))
    assert values(model) == before
    assert model.training


# Training


def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def through_numpy(model):
    model[0].weight.detach().numpy()[:] -= 1


@pytest.mark.parametrize(
    "train",
    [
        lambda model, step, calls: step(),
        lambda model, step, calls: calls.add() % 2 or step(),
        lambda model, step, calls: in_a_thread(step),
        lambda model, step, calls: through_numpy(model),
    ],
    ids=["watched", "every second call", "in a thread", "through NumPy"],
)
def test_training_with_a_new_optimiser_and_a_scheduler(train):
    model = network()
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimiser, 1)
    calls = Unseen()

    def step():
        model(X).sum().backward()
        optimiser.step()
        scheduler.step()

    before = values(model), copy.deepcopy(optimiser.state_dict()), scheduler.state_dict()
    fprev.record(doing(lambda: train(model, step, calls)), specs=False)
    assert (values(model), optimiser.state_dict(), scheduler.state_dict()) == before
    assert all(each.grad is None for each in model.parameters())


def test_an_optimiser_that_has_state():
    weight = torch.ones(8, requires_grad=True)
    optimiser = torch.optim.Adam([weight], 0.1)

    def step():
        (X @ weight).square().sum().backward()
        optimiser.step()
        return weight

    def state():
        return [each.tolist() for each in (weight, weight.grad, *optimiser.state[weight].values())]

    step()
    before = state()
    assert repeats(step)
    assert state() == before


def test_a_model_that_only_another_thread_knows():
    model = network()
    before = values(model)
    jobs = queue.Queue()

    def serve():
        while jobs.get():
            through_numpy(model)
            jobs.task_done()

    threading.Thread(target=serve, daemon=True).start()
    assert repeats(doing(lambda: (jobs.put(True), jobs.join())))
    jobs.put(False)
    assert values(model) == before


def test_tensors_that_only_a_watched_call_shows():
    hidden = queue.Queue()
    weight = torch.ones(8, requires_grad=True)
    total = torch.zeros(())
    hidden.put((weight, total))

    def run():
        found, tally = hidden.queue[0]
        (X @ found).sum().backward()
        return tally.add_(found.grad.sum())

    assert repeats(run)
    assert weight.grad is None and total == 0


def test_sparse_gradients_that_accumulate():
    table = nn.Embedding(9, 3, sparse=True)
    table(torch.tensor([1, 2])).sum().backward()
    gradient = table.weight.grad
    before = gradient.to_dense()
    assert repeats(doing(lambda: table(torch.tensor([2, 5])).sum().backward()))
    assert table.weight.grad is gradient
    assert torch.equal(gradient.to_dense(), before)


def test_a_graph_from_before_can_still_run_backward():
    model = network()
    loss = model(X).sum()
    assert repeats(doing(lambda: nn.init.zeros_(model[2].weight)))
    loss.backward()
    assert model[0].weight.grad.any()


def test_the_leaves_of_a_graph_from_before():
    weight = torch.ones(8, requires_grad=True)
    loss = (X @ weight).sum()
    assert repeats(doing(lambda: in_a_thread(lambda: loss.backward(retain_graph=True))))
    assert weight.grad is None


# Other state


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("prefilled", [0, 3])
def test_a_kv_cache_and_a_configuration_of_transformers(prefilled):
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2)).eval()
    cache = transformers.DynamicCache()
    if prefilled:
        model(torch.arange(prefilled)[None], past_key_values=cache)

    def decode():
        model.set_attn_implementation("eager")
        return model(torch.tensor([[7]]), past_key_values=cache).logits

    assert repeats(decode)
    assert cache.get_seq_length() == prefilled
    assert model.config._attn_implementation == "sdpa"


@dataclasses.dataclass(slots=True)
class Slotted:
    steps: int = 0


def set_item(container, key, value):
    container[key] = value


CHANGES = {
    "list": (lambda: [[X]], lambda it: it[0].append(X + 1)),
    "tuple": (lambda: ({"k": []},), lambda it: it[0]["k"].append(1)),
    "dict's order": (lambda: collections.OrderedDict(a=1, b=2), lambda it: it.move_to_end("a")),
    "defaultdict": (lambda: collections.defaultdict(list), lambda it: it["k"]),
    "counter": (lambda: collections.Counter("ab"), lambda it: it.update("b")),
    "deque": (lambda: collections.deque([1, 2], 2), lambda it: it.append(3)),
    "set": (lambda: {1, 2}, lambda it: it.pop()),
    "bytearray": (lambda: bytearray(b"a"), lambda it: it.append(3)),
    "array": (lambda: array.array("d", [1]), lambda it: it.append(3)),
    "namespace": (lambda: types.SimpleNamespace(a=1), lambda it: delattr(it, "a")),
    "slots": (Slotted, lambda it: setattr(it, "steps", it.steps + 1)),
    "NumPy view": (lambda: np.arange(6.0).reshape(2, 3).T[1:], lambda it: set_item(it, 0, 9)),
    "resized tensor": (lambda: torch.arange(4.0), lambda it: it.resize_(50).zero_()),
    "transposed tensor": (X.clone, lambda it: it.t_()),
    "inference tensor": (torch.inference_mode()(X.clone), torch.inference_mode()(lambda it: it.t_().zero_())),
    "COO": (X.to_sparse, lambda it: it.mul_(2)),
    "CSR": (X.relu().to_sparse_csr, lambda it: it.add_(X.to_sparse_csr())),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", CHANGES)
def test_a_value_that_is_changed_in_place(kind):
    make, change = CHANGES[kind]
    value = make()
    before = repr(value)
    assert repeats(doing(functools.partial(change, value)))
    assert repr(value) == before
    change(value)
    assert repr(value) != before


def test_a_storage_that_is_freed():
    weight = X.clone()
    assert repeats(doing(lambda: weight.untyped_storage().resize_(0)))
    assert weight.untyped_storage().nbytes() == X.nbytes
    assert torch.equal(weight, X)


@pytest.mark.parametrize(
    "make, draw",
    [
        (lambda: torch.Generator().manual_seed(1), lambda it: torch.rand((), generator=it).item()),
        (lambda: np.random.default_rng(1), lambda it: it.random()),
        (lambda: np.random.RandomState(1), lambda it: it.rand()),
        (lambda: random.Random(1), lambda it: it.random()),
    ],
    ids=["torch", "NumPy", "older NumPy", "Python"],
)
def test_a_random_generator(make, draw):
    generator = make()
    assert repeats(lambda: X * draw(generator))
    assert draw(generator) == draw(make())


STEPS = 0


def count_in_a_global():
    global STEPS, LAST
    STEPS += 1
    LAST = STEPS


def test_counters():
    class Counting:
        made = 0

        def __call__(self, seen=[]):  # noqa: B006
            nonlocal calls
            calls += 1
            Counting.made += 1
            settings.scale += 1
            seen.append(None)
            count_in_a_global()
            return X * (calls + Counting.made + settings.scale + len(seen) + STEPS)

    calls = 0
    settings = types.ModuleType("settings")
    settings.scale = 0
    assert repeats(torch.no_grad()(Counting()))
    assert (calls, Counting.made, settings.scale, STEPS) == (0, 0, 0, 0)
    assert "LAST" not in globals()


def test_the_globals_of_an_installed_package_whose_function_is_run(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    source = "import torch\nKEYS = []\ndef run():\n    KEYS.append(torch.ones(2))\n    return sum(KEYS)"
    (folder / "undone_package.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    package = importlib.import_module("undone_package")
    assert repeats(package.run)
    assert package.KEYS == []


def test_a_run_that_raises():
    model = network()
    before = values(model)
    with pytest.raises(fprev.FprevError, match="ZeroDivisionError"):
        repeats(doing(lambda: through_numpy(model) or 1 / 0))
    assert values(model) == before


@pytest.mark.parametrize(
    "read, write, moved",
    [
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"),
        (
            lambda: torch.backends.cudnn.allow_tf32,
            functools.partial(setattr, torch.backends.cudnn, "allow_tf32"),
            False,
        ),
        (lambda: torch.backends.fp32_precision, functools.partial(setattr, torch.backends, "fp32_precision"), "tf32"),
        (torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp, False),
        (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled, False),
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 1),
        (torch.get_default_dtype, torch.set_default_dtype, torch.float64),
        (torch.get_default_device, torch.set_default_device, "meta"),
        (torch.is_grad_enabled, torch.set_grad_enabled, False),
        (lambda: torch.is_autocast_enabled("cpu"), functools.partial(torch.set_autocast_enabled, "cpu"), True),
    ],
)
def test_a_switch(read, write, moved):
    def run():
        result = X + 1
        write(moved)
        return result

    before = read()
    assert before != moved
    assert repeats(run)
    assert read() == before


# What cannot be put back


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter([X] * 50),
        lambda: (X * each for each in range(50)),
        lambda: enumerate(itertools.cycle([X, X + 1])),
        itertools.count,
        lambda: iter(torch.utils.data.DataLoader(X)),
    ],
    ids=["list", "generator", "nested", "count", "loader"],
)
def test_an_iterator_is_named_and_the_rest_is_put_back(make):
    batches = make()
    model = network()
    before = values(model)
    with pytest.raises(fprev.FprevError, match=r"could not put back: batches \(an iterator cannot be rewound"):
        repeats(doing(lambda: (next(batches), through_numpy(model))))
    assert values(model) == before
    assert repeats(doing(lambda: batches))


def test_a_graph_that_is_rewritten_is_named():
    state = types.SimpleNamespace(hidden=[network()(X)])
    with pytest.raises(fprev.FprevError, match=r"could not put back: state\.hidden\[0\] \(.*autograd"):
        repeats(lambda: state.hidden[0].mul_(2))


def test_a_full_disk_stops_it_before_any_run(monkeypatch):
    def refuse(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", refuse)
    calls = Unseen()
    with pytest.raises(fprev.FprevError, match=r"cannot keep a copy.*No space left"):
        repeats(doing(calls.add))
    assert calls.count() == 0


def test_copies_that_go_to_a_file_in_several_chunks(monkeypatch):
    monkeypatch.setattr(byte_copies, "_MOST_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(byte_copies, "_CHUNK_BYTES", 2**16)
    weight = torch.arange(50_000.0)
    assert repeats(doing(lambda: in_a_thread(weight[-9:].zero_)))
    assert torch.equal(weight, torch.arange(50_000.0))


def test_a_killed_process_leaves_no_copy(tmp_path):
    script = "import os, torch, fprev; w = torch.ones(2**25); fprev.record(lambda: w is os.kill(os.getpid(), 9))"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode == -signal.SIGKILL
    assert not [each for each in tmp_path.rglob("*") if each.is_file()]


# What is left alone


def test_a_model_that_is_loaded_on_the_first_call_is_loaded_once():
    model = scale = None
    words = {}
    loads = Unseen()
    calls = 0

    def run():
        nonlocal model, scale, calls
        if model is None:
            model = network()
            scale = 2
            words["a"] = 1
            loads.add()
        calls += 1
        return model(X) * scale * words["a"] * calls

    assert repeats(run)
    assert (loads.count(), calls) == (1, 0)


def test_a_loaded_model_is_then_guarded_as_any_other():
    models = {}

    def model():
        return models.get("only") or models.setdefault("only", network())

    assert same(lambda: model()(X), lambda: model().bfloat16()(X.bfloat16()).float()) is False
    assert model()[0].weight.dtype == torch.float32


def test_weights_that_are_merged_as_they_are_loaded_stay_merged():
    @functools.cache
    def model():
        linear = nn.Linear(8, 1, bias=False)
        linear.weight.data = torch.from_numpy(np.ones((1, 8), np.float32)).add_(1)
        return linear

    assert repeats(lambda: model()(X))
    assert model().weight.tolist() == [[2] * 8]


def test_a_wrapper_that_is_made_around_a_model_is_put_back_with_that_model():
    model = network()
    wrapped = None

    def adapted():
        nonlocal wrapped
        if wrapped is None:
            model.append(nn.Tanh())
            wrapped = nn.Sequential(model)
        return wrapped(X)

    assert same(adapted, lambda: model(X)) is False
    assert wrapped is None and len(model) == 3


def test_a_first_call_that_both_loads_and_starts_a_cache_is_refused():
    state = types.SimpleNamespace(model=None, keys=[])

    def decode():
        state.model = state.model or network()
        state.keys.append(state.model(X))
        return sum(state.keys)

    with pytest.raises(fprev.FprevError, match=r"also sets state\.keys, .*load the model before the run"):
        repeats(decode)
    assert vars(state) == {"model": None, "keys": []}


def test_what_a_first_import_registers_stays(tmp_path, monkeypatch):
    (tmp_path / "undone_registry.py").write_text("ACTIVATIONS = {'none': None}")
    (tmp_path / "undone_plugin.py").write_text(
        "from undone_registry import ACTIVATIONS\nACTIVATIONS['twice'] = lambda x: x * 2"
    )
    monkeypatch.syspath_prepend(tmp_path)
    activations = importlib.import_module("undone_registry").ACTIVATIONS
    assert repeats(lambda: importlib.import_module("undone_plugin") and activations["twice"](X))


def test_a_lazy_module_makes_its_weights_once():
    model = nn.Sequential(nn.LazyLinear(2))
    assert repeats(lambda: model(X))
    assert model[0].weight.shape == (2, 8)


def test_a_compiled_model_is_compiled_once():
    compilations = Unseen()

    def backend(graph, examples):
        compilations.add()
        return graph

    model = torch.compile(network(), backend=backend)
    assert repeats(lambda: model(X + 1))
    assert compilations.count() == 1


def test_loggers_locks_and_files(tmp_path):
    class Listening(logging.Handler):
        def __init__(self):
            super().__init__()
            self.heard = []

        def emit(self, record):
            self.heard.append(record)

    logger = logging.Logger("undone")
    logger.addHandler(handler := Listening())
    lock = threading.Lock()
    with (tmp_path / "log").open("w") as file:

        def note():
            with lock:
                logger.warning(handler.name)
                file.write(".")

        assert repeats(doing(note))
    assert len(handler.heard) == len((tmp_path / "log").read_text()) > 2


def test_no_code_of_an_object_runs_and_nothing_warns():
    class Touchy(dict):
        def refuse(self, *arguments):
            raise AssertionError

        __getattribute__ = __setattr__ = __eq__ = __bool__ = __iter__ = __len__ = __setitem__ = refuse

    strange = [Touchy(), random.SystemRandom(), np.array([None]), nn.Linear.__new__(nn.Linear)]
    strange += [X.to("meta"), X.to_mkldnn(), network()(X)[:1], torch._efficientzerotensor(3)]
    torch.vmap(lambda row: strange.append(row) or row)(X)
    with warnings.catch_warnings(action="error"):
        assert repeats(doing(lambda: dict.update(strange[0], a=1)))
    assert dict.__len__(strange[0]) == 0

"""Operands as people have them: a layer's weight, its state dict, a checkpoint, a column."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import fprev
from fprev.model.numerics.formats import dtype_named
from fprev.targets.data_files import read_array
from fprev.targets.data_options import options_from_data


@pytest.fixture(scope="module")
def specs():
    return {outputs: fprev.reveal("torch.linear", shape=(2, 4, outputs)) for outputs in (3, 4)}


@pytest.fixture
def layer(cli, specs):
    """Saves a spec, an input, a layer and its output."""

    def save(outputs):
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            linear, x = torch.nn.Linear(4, outputs), torch.randn(2, 4)
            np.save("y.npy", linear(x))
        specs[outputs].save("s.json")
        np.save("x.npy", x)
        torch.save(linear.weight, "w.pt")
        torch.save(linear.bias, "bias.pt")
        torch.save(linear.state_dict(), "layer.pt")
        return linear.state_dict()

    return save


def replayed(cli, operands):
    """What it says, once it has given the layer's bits."""
    done = cli(f"replay s.json x.npy {operands} -o out.npy")
    assert done.status == 0, done.err
    assert np.load("out.npy").tobytes() == np.load("y.npy").tobytes()
    return done.err


def test_a_weight_may_lie_either_way_round(cli, layer):
    weight = layer(3)["weight"]
    np.save("b.npy", weight.T)
    np.savetxt("w.txt", weight)
    assert replayed(cli, "b.npy bias.pt") == ""
    for file in ("w.pt", "w.txt", "layer.pt:weight"):
        assert f"{file} is taken as (out, in)" in replayed(cli, f"{file} bias.pt")


@pytest.mark.parametrize("outputs", [3, 4])
def test_a_state_dict_whole(cli, layer, outputs):
    state = layer(outputs)
    model = {f"{name}.{key}": value * scale for name, scale in (("fc1", 2), ("fc2", 1)) for key, value in state.items()}
    torch.save(model, "pytorch_model.bin")
    torch.save({"epoch": 3, "state_dict": state}, "old.bin", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(model, "model.safetensors")
    for file in ("layer.pt", "old.bin", "pytorch_model.bin:fc2", "model.safetensors:fc2"):
        assert "(out, in)" in replayed(cli, file)
        assert cli(f"audit s.json x.npy {file} --output y.npy").status == 0
    assert "did you mean 'fc2'" in cli("replay s.json x.npy model.safetensors:fc22").err
    assert "2 layers; pick one as pytorch_model.bin:NAME, from: fc1, fc2" in (
        cli("replay s.json x.npy pytorch_model.bin").err
    )


def test_error_takes_a_layers_shape_from_its_state_dict(cli, layer):
    state = layer(3)
    torch.save(state, "layer.bin")
    np.savez("abc.npz", a=np.load("x.npy"), b=state["weight"].T, c=state["bias"])
    assert cli("error s.json --data x.npy layer.bin").out == cli("error s.json --data abc.npz").out != ""
    assert "2x4x3" in cli("error x@y+c --bias row --data x.npy layer.bin").out


def test_a_square_weight_goes_by_its_name_and_the_rule_is_printed(cli, layer):
    state = layer(4)
    np.savez("own.npz", b=state["weight"].T, c=state["bias"])
    torch.save(state | {"weight": state["weight"].T}, "conv1d.pt")
    assert "square and named weight, so it is taken as (out, in)" in replayed(cli, "layer.pt")
    assert replayed(cli, "w.pt:T bias.pt") == replayed(cli, "own.npz") == ""
    assert "if that is wrong, give conv1d.pt:weight.in,out" in cli("replay s.json x.npy conv1d.pt").err
    for operands in ("conv1d.pt:weight.in,out bias.pt", "conv1d.pt:weight.T bias.pt", "conv1d.pt:T", "layer.pt:out,in"):
        replayed(cli, operands)


def test_a_bare_square_weight_is_refused_with_both_spellings(cli, layer):
    weight = layer(4)["weight"]
    np.save("b.npy", weight.T)
    np.savetxt("w.txt", weight)
    np.savez("named.npz", w=weight)
    for file, right in (("w.pt:", "out,in"), ("b.npy:", "in,out"), ("w.txt:", "out,in"), ("named.npz:w.", "out,in")):
        operands = f"x.npy {file.partition(':')[0]} bias.pt"
        for line in (f"replay s.json {operands}", f"audit s.json {operands} --output y.npy"):
            done = cli(line)
            assert done.status == 2 and f"{file}out,in" in done.err and f"{file}in,out" in done.err
        replayed(cli, f"{file}{right} bias.pt")
    assert cli("error s.json --data x.npy w.pt:out,in bias.pt").status == 0


def test_a_weight_must_lie_as_it_is_said_to(cli, layer):
    layer(3)
    assert replayed(cli, "w.pt:out,in bias.pt") == ""
    assert "has shape (3, 4)" in cli("replay s.json x.npy w.pt:in,out bias.pt").err


def test_an_array_that_no_operand_takes_is_refused(cli):
    a, b, c = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)
    spec = fprev.reveal("numpy.matmul", n=4)
    spec.save("s.json")
    np.savez("abc.npz", a=a, b=b, c=c)
    np.savez("aby.npz", a=a, b=b, y=spec.replay(a, b))
    np.savez("saved.npz", a=a, b=b, result=spec.replay(a, b))
    np.save("a.npy", a)
    safetensors.torch.save_file({name: torch.eye(4) for name in ("fc.weight", "fc.weight_scale")}, "q.safetensors")
    for line, unused, spelled in [
        ("replay s.json abc.npz", "c", "abc.npz:a abc.npz:b"),
        ("error s.json --data abc.npz", "c", "abc.npz:a abc.npz:b"),
        ("audit s.json abc.npz --output saved.npz", "c", "abc.npz:a abc.npz:b"),
        ("replay s.json saved.npz a.npy", "b", "saved.npz:a a.npy"),
        ("replay s.json a.npy q.safetensors:fc", "fc.weight_scale", "a.npy q.safetensors:fc.weight"),
    ]:
        done = cli(line)
        assert done.status == 2 and f"also holds {unused}, " in done.err and done.err.endswith(f"give {spelled}\n")
        assert cli(f"replay s.json {spelled}").status == 0
    for line in (
        "aby.npz --output aby.npz:y",
        "saved.npz --output saved.npz",
        "saved.npz saved.npz --output saved.npz",
    ):
        assert cli(f"audit s.json {line}").status == 0


def test_a_bias_is_never_dropped_or_made_up(cli, layer):
    state = layer(3)
    torch.save({"weight": state["weight"]}, "unbiased.pt")
    assert "reveal a matmul with --layout C,F" in cli("replay s.json x.npy unbiased.pt").err
    fprev.reveal("torch.matmul", shape=(2, 4, 3), layout="C,F").save("s.json")
    assert "has a bias, but this matmul has none" in cli("replay s.json x.npy layer.pt").err
    np.save("y.npy", torch.nn.functional.linear(torch.from_numpy(np.load("x.npy")), state["weight"]))
    for file in ("unbiased.pt", "layer.pt:weight"):
        assert "(out, in)" in replayed(cli, file)


def test_another_matmul_transposes_nothing(cli, layer):
    weight = layer(4)["weight"].numpy()
    fprev.reveal("numpy.matmul", shape=(2, 4, 4)).save("s.json")
    np.save("y.npy", np.load("x.npy") @ weight)
    assert "as it stands; for its transpose, give layer.pt:weight.T" in replayed(cli, "layer.pt:weight")
    np.save("wide.npy", np.ones((4, 2), np.float32))
    assert "has shape (4, 2), but the spec is for (2, 4)" in cli("replay s.json wide.npy w.pt").err


def test_a_column_is_a_vector(cli):
    x = np.random.default_rng(0).standard_normal(9, np.float32)
    np.save("column.npy", x[:, None])
    np.save("row.npy", x[None])
    np.save("square.npy", x.reshape(3, 3))
    np.save("matrix.npy", np.stack([x, -x]))
    np.save("sum.npy", x.sum())
    fprev.reveal("numpy.sum", n=9).save("s.json")
    for file in ("column.npy", "row.npy"):
        assert json.loads(cli(f"replay s.json {file} --json").out)["values"] == float(x.sum()).hex()
        assert cli(f"audit s.json {file} --output sum.npy").status == 0
    assert "has shape (3, 3)" in cli("replay s.json square.npy").err
    assert "n=9" in cli("error numpy.sum --data column.npy").out
    unset = dict.fromkeys(["n", "shape", "dtype", "op", "inputs"])
    for target, files, shape in [
        ("x@y", ["column.npy", "column.npy"], (9,)),
        ("numpy.dot", ["row.npy", "column.npy"], (9,)),
        ("numpy.matvec", ["matrix.npy", "column.npy"], (2, 9)),
        ("numpy.matmul", ["row.npy", "column.npy"], (1, 9, 1)),
        ("numpy.matmul", ["column.npy", "row.npy"], (9, 1, 9)),
    ]:
        assert options_from_data(files, target, unset)["shape"] == shape


def test_raw_bytes_are_not_taken_for_a_checkpoint(tmp_path):
    np.ones(4, np.float32).tofile(tmp_path / "x.bin")
    with pytest.raises(fprev.FprevError, match=r"no shape or dtype, so read those with numpy\.fromfile"):
        read_array(str(tmp_path / "x.bin"))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_in_numpys_files_gets_the_way_out(tmp_path, name):
    values = np.ones(4, dtype_named(name))
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", values)
    for file in ("a.npy", "a.npz"):
        with pytest.raises(fprev.FprevError, match=r"save bfloat16 or FP8 as \.safetensors or \.pt"):
            read_array(str(tmp_path / file))


def test_fp4_gets_a_way_out_that_works(cli):
    cli("reveal sim.matmul --device b200 --dtype mxfp4 --shape 2,128,2 -o s.json")
    packed = torch.ones(2, 64, dtype=torch.uint8)
    torch.save(packed, "bytes.pt")
    torch.save(packed.view(torch.float4_e2m1fn_x2), "a.pt")
    safetensors.torch.save_file({"a": packed.view(torch.float4_e2m1fn_x2)}, "a.safetensors")
    np.savetxt("values.txt", np.full((2, 128), 1.5))
    Path("scale.txt").write_text("2 2 2 2\n2 2 2 2\n")
    for file in ("a.pt", "bytes.pt", "a.safetensors"):
        done = cli(f"replay s.json {file} values.txt:T scale.txt scale.txt:T")
        assert done.status == 2 and "unpack the values and save them as text" in done.err
    assert cli("replay s.json values.txt values.txt:T scale.txt scale.txt:T").out.count("1152.") == 4

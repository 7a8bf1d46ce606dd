"""A survey at the user's own sizes, shapes and thread counts."""

import json

import pytest

import fprev
from fprev.studies.survey_cases import SurveyScope


def test_sizes_shapes_and_thread_counts(cli):
    line = "survey -o here --backend numpy -n 12 --shape 2,5,3 --vary threads=1,2 --case *[ml]-float32 --json"
    found = {name: fprev.load(f"here/{name}.json").domain for name in json.loads(cli(line).out)["cases"]}
    assert {name: (domain.shape, domain.settings["threads"]) for name, domain in found.items()} == {
        "numpy.sum-float32-12-threads-1": ((12,), 1),
        "numpy.sum-float32-12-threads-2": ((12,), 2),
        "numpy.matmul-float32-2x5x3-threads-1": ((2, 5, 3), 1),
        "numpy.matmul-float32-2x5x3-threads-2": ((2, 5, 3), 2),
    }
    assert "another survey" in cli(line.replace("-n 12", "-n 13")).err


def test_two_thread_counts_can_be_compared(cli):
    for threads in (1, 2):
        cli(f"survey -o {threads} --backend numpy -n 12 --set threads={threads} --case *.sum-float32")
    found = json.loads(cli("diff 1 2 --json").out)
    assert list(found["cases"]) == ["numpy.sum-float32-12"]
    assert found["environment"]["numpy setting threads"] == ["1", "2"]


def test_the_standard_shape_keeps_the_name_that_stored_surveys_have():
    names = {name for name, _, _ in SurveyScope(backends=["numpy"], shapes=[(1000,), (19, 301)]).cases()}
    assert {"numpy.sum-float32", "numpy.matvec-float32-19x301"} <= names and "numpy.matmul-float32" not in names


def test_the_command_is_spelled_as_stored_surveys_have_it():
    scope = SurveyScope("cpu", ["numpy"], True, ["*.sum"], [(2, 3)], {"a": "1"}, {"b": ["1", "2"]}, {"C": "3"})
    assert scope.command == (
        "fprev survey --device cpu --backend numpy --more --case *.sum --shape 2,3 --set a=1 --vary b=1,2 --env C=3"
    )


def test_a_backend_that_lacks_the_setting_is_recorded_once():
    cases = SurveyScope(backends=["numpy", "jax"], varied={"threads": ["1", "2"]}).cases()
    assert [name for name, _, _ in cases if ".sum-float32" in name] == [
        "numpy.sum-float32-threads-1",
        "numpy.sum-float32-threads-2",
        "jax.sum-float32",
    ]


@pytest.mark.parametrize(
    "options, complaint",
    [
        ("-n 0", "at least 1"),
        ("--shape 2,3,4,5", "M,K,N"),
        ("--vary threads=0,1", "positive whole number"),
        ("--vary thread=1,2", "threads"),
        ("--vary threads=1 --vary threads=2", "one --vary"),
        ("--vary threads=1,2 --set threads=4", "both set and varied"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(cli, tmp_path, options, complaint):
    done = cli(f"survey -o here --backend numpy {options}")
    assert done.status == 2 and complaint in done.err and not list(tmp_path.iterdir())

"""The HTML pages, opened from a file in Chromium."""

import base64
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fprev
from fprev.model.problem.reductions import Reduction
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.render.page import html
from tests.support import ROOT, specs

webdriver = pytest.importorskip("selenium.webdriver")
By = pytest.importorskip("selenium.webdriver.common.by").By
WebDriverWait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
WebDriverException = pytest.importorskip("selenium.common").WebDriverException

TREES = ROOT / "trees" / "intel-xeon-6-106"
THREE_CLASSES = TREES / "numpy.matmul-float64-shape-11-100-11.json"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1400,1000"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def page(browser, tmp_path):
    """Opens a spec, a diff or a file. Afterwards there must be no error, and no request for anything else."""

    def visit(subject, width=1280, **options):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get("about:blank")  # or the same address would keep its history
        if not isinstance(subject, Path):
            fprev.draw(subject, **options).save(path := tmp_path / "page.html")
            subject = path
        browser.get(subject.resolve().as_uri())
        return browser

    yield visit
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def all_of(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
    return browser.execute_script(script, selector)


def texts(browser, selector):
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter((each) => each.checkVisibility()).map((each) => each.innerText)"""
    return browser.execute_script(script, selector)


def find(browser, terms=None):
    (field,) = all_of(browser, ".terms input")
    if terms is not None:
        field.clear()
        field.send_keys(terms)
    all_of(browser, ".terms button")[0].click()
    return texts(browser, ".found")


def answers(browser, form, queries, selector):
    """Many queries in one call, since typing is slow. For each, the texts that ``selector`` then has."""
    script = """const [name, queries, selector] = arguments, form = document.querySelector(name);
        return queries.map((query) => {
            form.querySelector("input").value = query;
            form.requestSubmit();
            return [...document.querySelectorAll(selector)].map((each) => each.textContent);
        })"""
    return browser.execute_script(script, form, queries, selector)


def pictures(browser):
    sources = browser.execute_script("return arguments[0].map((each) => each.src)", all_of(browser, ".picture img"))
    return [base64.b64decode(each.partition(",")[2]).decode() for each in sources]


def is_in_view(browser, selector):
    """Neither off the screen nor scrolled out of its box."""
    script = """const own = arguments[0], { x, y, width, height } = own.getBoundingClientRect();
        return own.contains(document.elementFromPoint(x + width / 2, y + height / 2))"""
    return browser.execute_script(script, all_of(browser, selector)[0])


def test_unfolding_and_finding_among_a_million_terms(page, million, tmp_path):
    browser = page(million)
    assert (tmp_path / "page.html").stat().st_size < 100_000
    assert browser.execute_script("return document.querySelector('img').naturalWidth") > 0
    before = len(all_of(browser, ".row"))
    all_of(browser, "summary")[-1].send_keys(" ")
    browser.execute_async_script("setTimeout(arguments[0], 50)")
    assert len(all_of(browser, ".row")) > before
    assert find(browser, "777777") == ["x[777777]"]
    assert find(browser, "1000000") == [] and "no term 1,000,000" in all_of(browser, ".arithmetic")[0].text


@pytest.mark.parametrize("name", ["numpy.dot-float32-shape-1000", "jax.sum-float32-shape-5000"])
def test_every_term_is_found_once(page, name):
    spec = fprev.load(TREES / f"{name}.json")
    (names,) = answers(page(spec), ".terms", [" ".join(map(str, range(spec.tree.n)))], ".term")
    assert sorted(int(re.search(r"\d+", each)[0]) for each in names) == list(range(spec.tree.n))


def test_terms_are_read_as_people_write_them(page, million):
    cases = {
        "777,777": [777777],
        "5 and 9": [5, 9],
        "x[5]": [5],
        "x[5], x[777,777]": [5, 777777],
        "terms 5,9": [5, 9],
        "0,127": [0, 127],
        "1,000, 2,000": [1000, 2000],
        "5 5": [5],
        **{each: [] for each in ("1,000,000", "-5", "1.5", "5-9", "x[3, 4]", "x[3,4]", "c", "five")},
    }
    found = answers(page(million), ".terms", list(cases), ".found")
    assert [sorted(int(name[2:-1]) for name in names) for names in found] == list(cases.values())
    browser = page(fprev.load(TREES / "numpy.dot-float32-shape-1000.json"))
    found = answers(browser, ".terms", ["100,200", "x[7]*y[7]", "777,777"], ".found")
    assert list(map(len, found)) == [2, 1, 0] and "no term 777,777" in texts(browser, ".arithmetic")[0]


@pytest.mark.parametrize("name", ["numpy.dot-float32-shape-1000", "../simulated/h100-float16"])
def test_find_marks_the_addition_where_two_terms_meet(page, name):
    spec, random = fprev.load(TREES / f"{name}.json"), np.random.default_rng(0)
    tree, pairs = spec.tree, [(0, 1), (2, 3), (spec.tree.n - 1, 0)]
    pairs += [(i, (i + 2 ** (i % 5)) % tree.n) for i in random.integers(tree.n, size=20).tolist()]
    found = answers(page(spec), ".terms", [f"{i} and {j}" for i, j in pairs], ".meeting.chosen, .arithmetic")
    for (i, j), (_, note) in zip(pairs, found, strict=True):
        assert f"Terms {i:,} and {j:,} meet" in note
        assert f"give a sum of {tree.sizes[tree.lca(i, j)]:,} terms" in note and "rounds to" in note


@pytest.mark.parametrize("width", [1280, 390])
def test_the_meeting_and_its_explanation_come_into_view(page, million, width):
    browser = page(million, width)
    find(browser, "777777 and 777785")
    assert is_in_view(browser, ".meeting") and is_in_view(browser, ".arithmetic")


def test_a_clicked_addition_is_marked_and_an_fma_is_told_from_an_addition(page):
    browser = page(fprev.load(TREES / "torch.linear-float32-shape-4-56-20.json"))
    find(browser, "3")
    (fma, *_), (plain,) = all_of(browser, ".fma"), all_of(browser, ".addition:not(.fma)")
    assert (fma.text, plain.text) == ("+ FMA, float32", "+ float32")
    usual = plain.value_of_css_property("background-color")
    assert fma.value_of_css_property("background-color") != usual
    for button, words in ((fma, "A fused multiply-add: "), (plain, "An addition: the running sum of 56 terms and c")):
        button.click()
        assert all_of(browser, ".chosen") == [button] and words in texts(browser, ".arithmetic")[0]
    assert plain.value_of_css_property("background-color") != usual


def test_a_nodes_arithmetic_and_a_bias(page):
    browser = page(fprev.reveal("sim.addmm", dtype="float16", out_dtype="float32", shape=(2, 4000, 2)))
    assert (
        find(browser, "3000") == ["x[3000]*y[3000]"] and all_of(browser, ".arithmetic")[0].text == "term 3,000: fused"
    )
    all_of(browser, ".addition")[-1].click()
    assert "17 inputs" in (words := all_of(browser, ".arithmetic")[0].text) and "25 bits below" in words
    assert find(browser, "4000") == ["c"]


def shown_class(browser):
    (picked,) = browser.execute_script("return [...document.querySelectorAll('select')].map((it) => it.selectedIndex)")
    return picked, texts(browser, ".tree"), texts(browser, ".outline"), pictures(browser)


def pick(browser, number):
    browser.find_elements(By.TAG_NAME, "option")[number].click()


def test_picking_a_class_changes_its_tree_outline_and_picture_and_survives_back(page, tmp_path):
    spec = fprev.load(THREE_CLASSES)
    third = shown_class(page(spec, at=(8, 8)))
    browser = page(spec)
    assert all(ours != theirs for ours, theirs in zip(shown_class(browser), third, strict=True))
    pick(browser, 2)
    assert shown_class(browser) == third
    (tmp_path / "other.html").write_text('<!doctype html><link rel="icon" href="data:,">')
    browser.get((tmp_path / "other.html").as_uri())
    # On a busy machine the driver's own back() can lose a page that comes from the cache.
    browser.execute_script("setTimeout(() => history.back())")
    WebDriverWait(browser, 60, ignored_exceptions=[WebDriverException]).until(
        lambda it: it.find_elements(By.TAG_NAME, "select")
    )
    assert shown_class(browser) == third
    browser.refresh()
    assert shown_class(browser) == third and find(browser, "99") == ["x[99]*y[99]"]


def test_a_class_with_no_picture_never_shows_anothers(page, monkeypatch):
    monkeypatch.setattr(html, "_MOST_PICTURES", 1)
    browser = page(fprev.load(THREE_CLASSES))
    pick(browser, 2)
    assert pictures(browser) == [] and "its tree is below" in texts(browser, ".view")[0]


def test_picking_a_class_on_one_side_of_a_diff(page):
    spec = fprev.load(THREE_CLASSES)
    browser = page(fprev.diff(spec, spec))
    before = pictures(browser), texts(browser, ".outline")
    pick(browser, 2)
    for old, new in zip(before, (pictures(browser), texts(browser, ".outline")), strict=True):
        assert old[0] != new[0] and old[1] == new[1]


def test_a_field_finds_an_outputs_class(page):
    browser = page(fprev.load(THREE_CLASSES))
    all_of(browser, ".output input")[0].send_keys("(10, 9)\n")
    assert texts(browser, ".answer") == ["Output (10, 9) is in class 3."] and shown_class(browser)[0] == 2
    far, short, bracketed = answers(browser, ".output", ["11, 0", "3", "out[0][9]"], ".answer")
    assert "no output (11, 0)" in far[0] and "shape is (11, 11)" in short[0] and "class 2" in bracketed[0]


def in_three_axes():
    spec = fprev.load(THREE_CLASSES)
    domain = replace(spec.domain, op=Reduction.of("hik,kj->jhi"), shape=(3, 4, 100, 5))
    return replace(specs.make_spec(domain, spec.tree, spec.arithmetic), classes=spec.classes)


def in_windows():
    spec = fprev.reveal("x[:, 1:, :-1] - x[:, :-1, 1:]", inputs=[(2, 4, 5)])
    assert not spec.domain.wiring.line_nouns
    return replace(spec, classes=spec.classes * 3)


@pytest.mark.parametrize("make", [in_three_axes, in_windows])
def test_every_outputs_class_is_the_specs(page, make):
    spec = make()
    grid = np.random.default_rng(0).integers(NO_CLASS, 3, spec.domain.grid)
    grid[0, 0] = 0
    spec = replace(spec, outputs=OutputMap.from_grid(grid))
    outputs = list(np.ndindex(spec.domain.result_shape))
    found = answers(page(spec), ".output", list(map(str, outputs)), ".answer")
    for output, (answer,) in zip(outputs, found, strict=True):
        number = grid[spec.domain.cell(output)]
        assert answer.startswith(f"Output {output} {'has no tree' if number < 0 else f'is in class {number + 1}'}.")


def test_a_sum_and_a_mean_part_after_the_last_addition(page):
    browser = page(fprev.diff(fprev.reveal("numpy.sum", n=100), fprev.reveal("numpy.mean", n=100)))
    ours, theirs = texts(browser, ".chosen")
    assert ours == "= the total is the result" and "divided by 100" in theirs and all_of(browser, ".meeting") == []
    assert ["divided by 100" in each for each in pictures(browser)] == [False, True]


def test_a_subtree_is_drawn_and_opened(page, cli, million):
    million.save("s.json")
    assert cli("show s.json --subtree 500000,500112 -o lane.html").status == 0
    browser = page(Path("lane.html"))
    (picture,) = pictures(browser)
    assert ">500112<" in picture and "1,000,000 terms" not in picture
    assert "give a sum of 15 terms" in texts(browser, ".arithmetic")[0] and len(all_of(browser, ".meeting")) == 1


def assert_fits(browser):
    """The page does not scroll sideways, and a picture's 12 pixel text has at least 8."""
    assert browser.execute_script("const it = document.documentElement; return it.scrollWidth <= it.clientWidth")
    scales = "return arguments[0].map((each) => each.width / each.naturalWidth)"
    assert all(each > 0.66 for each in browser.execute_script(scales, all_of(browser, ".picture img")))


@pytest.mark.parametrize("width", [1280, 390])
def test_long_class_lists_and_two_trees_fit_the_screen(page, width):
    spec = fprev.load(THREE_CLASSES)
    domain = replace(spec.domain, shape=(131, 100, 67))
    grid = (np.arange(131)[:, None] ** 2 // 50 + np.arange(67) ** 2 // 50) % 3
    wide = replace(spec, domain=domain, outputs=OutputMap.from_grid(grid), target="long" * 40)
    assert_fits(browser := page(wide, width))
    assert len(browser.find_element(By.TAG_NAME, "option").text) > 200
    assert_fits(browser := page(fprev.diff(wide, replace(wide, classes=spec.classes[::-1])), width))
    a, b = (each.rect for each in all_of(browser, ".tree"))
    assert len(pictures(browser)) == 2 and min(a["width"], b["width"]) > 330
    assert (a["x"] == b["x"]) == (width == 390)


def test_text_from_a_spec_stays_text(page):
    label = '</title></script><img src=x onerror="document.body.remove()"> <!-- &lt;'
    spec = replace(fprev.reveal("x.sum()/3/7", n=9), target=label, environment={label: label})
    for subject in (spec, fprev.diff(spec, spec)):
        browser = page(subject)
        assert label in browser.title and any(label in each for each in texts(browser, "pre"))
        assert all_of(browser, "img:not([src^='data:'])") == [] and find(browser, "3")[0] == "x[3]"


def test_from_a_surveys_table_to_a_diff(page, cli):
    assert cli("diff -o surveys.html", str(TREES / "survey"), str(TREES / "survey-mkl-avx2")).status == 1
    browser = page(Path("surveys.html"))
    assert all_of(browser, "img") == [] and texts(browser, "th") == ["Case", "Verdict", "Why", "Size"]
    link = all_of(browser, "table a")[0]
    name = link.text
    link.click()
    assert all_of(browser, "h2")[0].text == name and len(pictures(browser)) == 2 and all_of(browser, ".records") == []
    assert len(find(browser)) >= 4  # the terms at which they part, on both sides
    browser.back()
    assert len(all_of(browser, "table")) == 1
    assert_fits(page(Path("surveys.html"), 390))


@pytest.mark.parametrize("at", [None, (0, 1, 0, 0)])
def test_a_convolutions_page_shows_any_output_with_its_elements(page, at):
    spec = fprev.reveal(
        "torch.nn.functional.conv2d(x, y, z, padding=1)", inputs=[(1, 2, 5, 6), (3, 2, 3, 3), (3,)], backend="torch"
    )
    browser = page(spec, at=at)
    for o, i, j in [(0, 0, 0), (2, 4, 5), (1, 2, 3), (2, 0, 2)]:
        answers(browser, ".output", [f"0, {o}, {i}, {j}"], ".answer")
        find(browser, " ".join(map(str, range(19))))
        window = [(c, a, b, i + a - 1, j + b - 1) for c, a, b in np.ndindex(2, 3, 3)]
        inside = [it for it in window if 0 <= it[3] < 5 and 0 <= it[4] < 6]
        expected = {f"x[0, {c}, {row}, {column}]*y[{o}, {c}, {a}, {b}]" for c, a, b, row, column in inside}
        assert {each.strip("()") for each in texts(browser, ".term:not(.absent)")} == expected | {"c"}
        assert len(all_of(browser, ".absent")) == 18 - len(inside)
    assert [each.strip("()") for each in find(browser, "x[0, 1, 1, 3]")] == ["x[0, 1, 1, 3]*y[2, 1, 2, 2]"]
    assert find(browser, "x[4]*y[4]") == find(browser, "4") != []
    assert find(browser, "x[0, 1, 4, 4]") == [] and "is in no term" in texts(browser, ".arithmetic")[0]
    assert find(browser, "z[2]") == ["c"] and texts(browser, ".arithmetic")[0].startswith("c, the bias z[2]")


def test_a_difference_has_its_minus_sign(page):
    browser = page(fprev.reveal("x[1:] - x[:-1]", inputs=[(6,)]))
    answers(browser, ".output", ["3"], ".answer")
    assert sorted(find(browser, "0 1")) == ["-x[3]", "x[4]"]


def test_what_was_typed_outlasts_finding_an_output_and_a_reload(page):
    spec = fprev.load(THREE_CLASSES)
    browser = page(fprev.diff(spec, spec))
    find(browser, "5 and 9")
    all_of(browser, ".output input")[0].send_keys("10, 9\n")
    found = texts(browser, ".found")
    assert sorted(each.strip("()") for each in found) == ["x[5]*y[5]"] * 2 + ["x[9]*y[9]"] * 2
    said = texts(browser, ".answer")
    browser.refresh()
    assert (texts(browser, ".found"), texts(browser, ".answer")) == (found, said)
    assert [each.get_attribute("value") for each in all_of(browser, "input")] == ["10, 9", "5 and 9"]


def test_an_ending_that_rounds_nothing_names_no_rounding(page):
    browser = page(fprev.reveal("sim.matmul", dtype="float16", out_dtype="float32", shape=(2, 32, 2)))
    all_of(browser, ".ending")[0].click()
    assert "rounds to" not in texts(browser, ".arithmetic")[0]


def test_a_page_with_a_picker_gives_no_option_and_has_buttons_for_fingers(page):
    browser = page(fprev.load(THREE_CLASSES), 390)
    assert "--at" not in texts(browser, "body")[0]
    assert min(each.rect["height"] for each in all_of(browser, "button, summary")) >= 36


def test_a_models_page(page):
    from tests.support.models import WIDTH, Stack, by_batch, randn, steady

    model, x = Stack(steady, by_batch, steady, by_batch), randn(4, WIDTH)

    def alone():
        return model(x[:1])

    report = fprev.explain(alone, lambda: model(x)[:1], try_fixes=True)
    browser = page(report)
    assert "alone" in browser.title and texts(browser, ".lead")[0].startswith("different, but only rounding")
    assert texts(browser, "#row-0 mark")[0] == "starts here" and "this works" in texts(browser, "mark")
    all_of(browser, "#row-1 a")[0].click()
    assert texts(browser, "h2")[0].startswith("layers.*: planted.by_batch")
    all_of(browser, ".back")[0].click()
    assert texts(browser, "tr:target")[0].startswith("layers.3") and is_in_view(browser, "tr:target")
    assert browser.execute_script("return getComputedStyle(document.querySelector('.name')).overflowWrap") == "normal"
    assert_fits(page(report, 390))

import base64
import html
import json
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from helpers import dump_browser_dom, load_dataset, run_cli

import leastwise as lw
from leastwise.analysis.overview.overview import compute_fit_overview
from leastwise.design.formula import Formula
from leastwise.families.counts import Poisson
from leastwise.io.sources import open_table
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.notices import Notice
from leastwise.presentation.notices import format_notice

CARS = load_dataset("datasets", "mtcars")
PENGUINS = load_dataset("palmerpenguins", "penguins")
BIRTHS = load_dataset("MASS", "birthwt")
SLEEP = load_dataset("lme4", "sleepstudy")
MARKUP = "<script>x</script> $a_$ & 日本\x07"


@pytest.fixture
def render_report(tmp_path):
    def render_page(fit, **options):
        lw.report(fit, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_page


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page[page.index("<body") :])).split())


def extract_images(page):
    return [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)"', page)]


def extract_code(page):
    return html.unescape(re.findall(r"<code>(.*?)</code>", page, re.DOTALL)[-1])


def fit_with_markup_in_names():
    long_name = "a_very_long_name_without_any_space_" * 3
    data = {MARKUP: CARS.wt, long_name: CARS.hp, "g": ["<img src=x>", "_b"] * 16, "</title>": CARS.mpg}
    return lw.ols(f"`</title>` ~ `{MARKUP}` + {long_name} + g", data)


def extract_visible_text(page):
    return extract_text(re.sub(r"<(script|style|svg|details|select)\b.*?</\1>", " ", page, flags=re.DOTALL))


def test_the_overview_comes_first_and_dropped_rows_are_counted(render_report):
    page = render_report(lw.ols("body_mass_g ~ flipper_length_mm + species + sex", PENGUINS))
    assert [heading[-1] for heading in re.findall(r"<h2>(.*?)</h2>", page)[:3]] == ["?"] * 3
    # summary(lm(body_mass_g ~ flipper_length_mm + species + sex, penguins)): R² 0.8669, sexmale 530.381 (456, 605)
    for phrase in ("87% of the variation", "530 higher (likely 460 to 600)", "4,550 for the 168 rows"):
        assert phrase in extract_visible_text(page)
    assert "333 of 344 rows" in extract_text(page)


def test_a_violated_check_is_a_caution_and_its_remedy_is_in_the_details(render_report):
    fit = lw.ols("Ozone ~ Wind", load_dataset("datasets", "airquality"))
    page, remedy = render_report(fit), lw.check(fit)["linearity"].remedy
    assert format_notice(Notice("caution_linearity", {"features": ("Wind",)})) in extract_visible_text(page)
    assert remedy in extract_text(page)
    assert remedy not in extract_visible_text(page)
    assert 'class="alert"' not in page


def test_an_insignificant_term_is_not_a_driver(render_report):
    assert 'class="drivers"' not in render_report(lw.ols("bwt ~ ftv", BIRTHS))


def test_a_classifier_is_described_in_percentage_points(render_report):
    page = render_report(lw.logistic("low ~ smoke", BIRTHS))
    # 30 of the 74 smokers and 29 of the other 115 had a low birth weight.
    assert "15 points higher" in (text := extract_visible_text(page))
    assert "41% of the 74 rows at 1, against 25% of the other 115" in text
    assert "odds" not in text


def test_an_analysis_has_the_same_overview_in_every_view(render_report):
    analysis = lw.analyze(
        load_dataset("carData", "TitanicSurvival").drop(columns="rownames", errors="ignore"), "survived"
    )
    notebook = analysis._repr_html_()
    views = [
        extract_visible_text(render_report(analysis)),
        extract_text(f"<body>{notebook}"),
        " ".join(str(analysis).split()),
    ]
    for text in views:
        assert text.index("How well") < text.index("What matters") < text.index("What should")
        assert "19% of the 843 rows with “male”, against 73% of the other 466" in text
    assert len(views[0].split()) < 900
    assert notebook.count('role="img"') == len(analysis.overview.drivers.main) == 3


def test_an_analysis_of_counts_has_checks_that_its_baseline_lacks(render_report):
    analysis = lw.analyze(load_dataset("datasets", "InsectSprays")[["count", "spray"]], "count")
    assert set(analysis.checks) > set(analysis.baseline_checks)
    # The means are 16.67 and 2.08, and the interval of their difference is about ±4.
    assert "17 for the 12 rows with “F”, against 2 for the 12 with “C”" in extract_visible_text(render_report(analysis))


MODELS = {
    "intercept only": (CARS, lambda d: lw.ols("mpg ~ 1", d)),
    "perfect": (CARS, lambda d: lw.ols("I(2 * wt) ~ wt", d)),
    "weighted log": (CARS, lambda d: lw.ols("log(mpg) ~ wt + C(cyl)", d, weights="hp", se="HC3")),
    "lasso": (CARS, lambda d: lw.lasso("mpg ~ wt + hp + qsec", d, rule="1se")),
    "pcr": (CARS, lambda d: lw.pcr("mpg ~ wt + hp", d, components=1)),
    "select": (CARS, lambda d: lw.select("mpg ~ wt + hp + drat", d)),
    "allometric": (CARS, lambda d: lw.allometric("mpg ~ wt", d)),
    "york": (CARS, lambda d: lw.york("mpg ~ wt", d, x_sd=0.1, y_sd=1)),
    "noisy": (CARS, lambda d: lw.errors_in_variables("mpg ~ wt", d, reliability={"wt": 0.9})),
    "mixed": (SLEEP, lambda d: lw.mixed("Reaction ~ Days + (Days | Subject)", d)),
    "gee": (SLEEP, lambda d: lw.gee("Reaction ~ Days", d, groups="Subject", correction=None)),
    "logistic": (BIRTHS, lambda d: lw.logistic("low ~ lwt + ht", d, event=0)),
    "lda": (PENGUINS, lambda d: lw.lda("species ~ bill_depth_mm + body_mass_g", d)),
}


@pytest.mark.parametrize("model", MODELS)
def test_every_model_has_a_report_whose_code_gives_the_same_fit(model, render_report, tmp_path):
    data, build_fit = MODELS[model]
    page = render_report(fit := build_fit(data))
    assert extract_images(page)
    assert ('class="drivers"' in page) == (model != "intercept only")
    assert not re.search(r"\b(nan|inf)\b", re.sub(r"base64,[^\"]+|<script.*?</script>", "", page, flags=re.DOTALL))
    exec(extract_code(page), names := {"data": data})
    assert dict(names["fit"].coef) == dict(fit.coef)
    fit.save(tmp_path / "model.json")
    assert "Checking the assumptions needs the data" in render_report(lw.load(tmp_path / "model.json"))


def test_a_family_defined_outside_the_package_has_a_report(render_report):
    breaks = load_dataset("datasets", "warpbreaks")
    page = render_report(fit_model(ModelSpec(Formula.parse("breaks ~ wool + tension"), Poisson()), open_table(breaks)))
    totals = breaks.groupby("wool").breaks.sum()  # the design is balanced, so their ratio is the rate ratio
    assert f"a decrease of {1 - totals['B'] / totals['A']:.1%} in the mean of breaks <small>(95% interval" in page
    assert len(extract_images(page)) >= 2
    assert not re.search(r"\b(nan|inf|odds)\b", extract_text(page))


def test_given_checks_are_used_and_reproduced(render_report):
    fit = lw.ols("Reaction ~ Days", SLEEP)
    page = render_report(fit, checks=lw.check(fit, groups="Subject"), title="Sleep")
    assert "<h1>Sleep</h1>" in page
    assert format_notice(Notice("caution_independence")) in extract_visible_text(page)
    assert 'lw.check(fit, groups="Subject")' in extract_code(page)


def test_user_text_is_escaped(render_report):
    page = render_report(fit_with_markup_in_names(), title="<b>title")
    assert not re.search(r"<script>x|<img src=x|<b>|\x07", page)
    assert page.count("</title>") == page.count("<title>")
    assert "<script>x</script> $a_$ & 日本" in extract_text(page)
    elements = [element for image in extract_images(page) for element in image.iter()]
    assert not any(element.tag.endswith("script") for element in elements)


def test_the_page_does_not_depend_on_matplotlibs_settings(render_report):
    default_page = render_report(fit := lw.ols("mpg ~ wt", CARS))
    with matplotlib.rc_context({"axes.facecolor": "black", "text.usetex": True, "font.size": 30}):
        assert render_report(fit) == default_page
        assert matplotlib.rcParams["font.size"] == 30


def test_the_command_writes_a_report_that_reopens_the_file_the_same_way(tmp_path, monkeypatch):
    CARS.assign(wt=CARS.wt.mask(CARS.wt > 5, -99)).to_csv(file := tmp_path / "cars.csv", index=False)
    assert run_cli("fit", file, "mpg ~ wt", "--missing", "-99.0", "--report", tmp_path / "r.html").returncode == 0
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert str(tmp_path) not in page
    monkeypatch.chdir(tmp_path)
    exec(extract_code(page), names := {})
    assert names["fit"].stats["n"] == 29


def test_the_title_flag_sets_the_heading_and_needs_a_report(tmp_path):
    CARS[["mpg", "wt"]].to_csv(file := tmp_path / "cars.csv", index=False)
    arguments = ("analyze", file, "--target", "mpg", "--title", "Fuel & cars")
    assert run_cli(*arguments).returncode == 2
    assert run_cli(*arguments, "--report", tmp_path / "r.html").returncode == 0
    assert "<h1>Fuel &amp; cars</h1>" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_an_input_is_not_overwritten(tmp_path):
    CARS.to_csv(file := tmp_path / "cars.csv", index=False)
    original_bytes = file.read_bytes()
    with pytest.raises(lw.LeastwiseError, match=r"cars\.csv.*input"):
        lw.report(lw.ols("mpg ~ wt", file), file)
    assert file.read_bytes() == original_bytes


# The report allows no other script, so an enclosing page measures it.
MEASUREMENT_PAGE = """<body><script>
for (const width of [360, 1100]) {
  const frame = Object.assign(document.createElement("iframe"), {src: "report.html", width, height: 600});
  frame.onload = () => {
    const page = frame.contentDocument, root = page.documentElement;
    for (const details of page.querySelectorAll("details")) details.open = true;
    const sizes = [...page.images].map(image => image.naturalWidth && image.clientWidth);
    document.body.append("RESULT" + JSON.stringify([root.scrollWidth - root.clientWidth, sizes]) + "END");
  };
  document.body.append(frame);
}
</script>"""


def test_in_a_browser_the_images_load_and_nothing_overflows(render_report, tmp_path):
    count = len(extract_images(render_report(fit_with_markup_in_names())))
    (tmp_path / "measure.html").write_text(MEASUREMENT_PAGE)
    dom = dump_browser_dom(tmp_path / "measure.html")
    results = [json.loads(text) for text in re.findall(r"RESULT(\[.*?\])END", dom)]
    assert len(results) == 2
    for overflow, sizes in results:
        assert overflow == 0
        assert len(sizes) == count > 0
        assert min(sizes) > 250


def test_the_report_and_the_summary_give_a_glm_the_same_name_for_its_pseudo_r2(tmp_path):
    fit = lw.fit_glm("y ~ x", {"x": range(12), "y": [0, 1, 0, 2, 1, 3, 2, 5, 4, 4, 9, 7]}, family="poisson")
    lw.report(fit, path := tmp_path / "report.html")
    for text in (path.read_text(encoding="utf-8"), str(fit)):
        assert "Deviance R²" in text
        assert "McFadden" not in text


def test_near_duplicates_in_a_fit_are_not_reported_as_without_effect():
    x, z, error, noise = np.random.default_rng(0).standard_normal((4, 200))
    explanation = lw.explain(lw.ols("y ~ .", {"x": x, "twin": x + 1e-3 * error, "z": z, "y": x + noise}))
    drivers = compute_fit_overview(explanation.effects, explanation.checks.diagnoses).drivers
    assert (set(drivers.collinear), drivers.not_significant) == ({"x", "twin"}, ("z",))

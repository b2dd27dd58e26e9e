"""The report as it behaves in headless Chromium, and in Firefox if that is installed."""

import base64
import io
import json
import re
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import pdist

from scalable_isomap import Isomap, load
from scalable_isomap.cli import main
from scalable_isomap.report import inputs, write_report
from tests.report.firefox import start_firefox

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr")
pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH"),
    pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning"),
    pytest.mark.xdist_group("browser"),
]
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
LAPTOP = {"viewport": {"width": 1366, "height": 768}}
#: A page takes seconds of processor time to load, which other test workers compete for.
TIMEOUT_MILLISECONDS = 120_000
LOCAL_URL = re.compile(r"data:|blob:|file:.*\.html$")
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
#: Labels that a page, a spreadsheet or Bokeh would interpret, and the first two class colors.
MARKUP = '</script><b id=injected>$$x$$</b><!--"'
FORMULA = "=1+1,é"
CLASS_COLORS = [(0x25, 0x63, 0xC9), (0xEE, 0x7D, 0x1B)]
COLUMN_NAMES = ["$$a$$ <i id=injected>", "b", "c"]
#: A box with sides 3, 2 and 1.5, whose rows are in two files by their first column.
BOX = np.random.default_rng(0).random((400, 3)) * [3, 2, 1.5]
BOX = BOX[np.argsort(BOX[:, 0])]
TIMES = pd.date_range("2024-03-01", periods=400, freq="h").strftime("%Y-%m-%d %H:%M:%S")
ISOMAP_VIEW, LTSA_VIEW, INPUT_VIEW, PCA_VIEW, TIMELINE_VIEW = range(5)
WAIT_UNTIL_READY_JS = """new Promise(resolve =>
  setInterval(() => document.body.ariaBusy == "false" && resolve(true), 100))"""
RESET_AXES_JS = """() => {
  for (const menu of document.querySelectorAll("[name=axis]")) {
    menu.selectedIndex = [...menu.options].findIndex(option => option.defaultSelected);
  }
  for (const view of scatterViews) view.axisMenus[0].dispatchEvent(new Event("change"));
  scrollTo(0, 0);
}"""
#: Returns the text color and the nearest background color of each element that has text.
LIST_TEXT_STYLES_JS = """() => [...document.querySelectorAll("body *:not(script, option)")]
  .filter(element => element.checkVisibility())
  .filter(element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim()))
  .map(element => {
    let parent = element;
    while (getComputedStyle(parent).backgroundColor.endsWith(", 0)")) parent = parent.parentElement;
    const { color, fontSize } = getComputedStyle(element);
    return [color, getComputedStyle(parent).backgroundColor, parseFloat(fontSize)];
  })"""


@pytest.fixture(scope="module")
def driver():
    with playwright.sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="module")
def browser(driver):
    return driver.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS.split())


@contextmanager
def open_report(browser, path, device=LAPTOP):
    """Open a report. Any console message, script error or network request fails the test."""
    errors = []
    page = browser.new_page(**device)
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: LOCAL_URL.match(request.url) or errors.append(request.url))
    page.goto(path.as_uri())
    page.frames[-1].wait_for_selector("body[aria-busy=false]")
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """A report of Isomap and LTSA on `BOX`, beside the runs isomap.zarr and ltsa.zarr."""
    directory = tmp_path_factory.mktemp("report")
    table = pd.DataFrame(BOX, columns=COLUMN_NAMES)
    table = table.assign(when=TIMES, half=np.repeat([MARKUP, FORMULA], 200))
    files = [str(directory / name) for name in ("a&amp;b.csv", "c.csv")]
    table[:200].to_csv(files[0], index=False)
    table[200:].to_csv(files[1], index=False)
    runs = [str(directory / f"{method}.zarr") for method in ("isomap", "ltsa")]
    for run, method in zip(runs, ["isomap", "ltsa"], strict=True):
        options = ["--label", "half", "--method", method, "-d", "3", "-q"]
        assert main(["embed", *files, "-o", run, *options]) == 0
    assert main(["report", *runs, "-o", str(directory / "report.html"), "-q"]) == 0
    return directory / "report.html"


@pytest.fixture(scope="module")
def embedding(comparison):
    return load(comparison.parent / "isomap.zarr").embedding_


@pytest.fixture(scope="module")
def shared_page(browser, comparison):
    with open_report(browser, comparison) as page:
        yield page


@pytest.fixture
def phone_page(browser, comparison):
    with open_report(browser, comparison, PHONE) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """The comparison, which is restored after each test, since loading it takes seconds."""
    yield shared_page
    shared_page.keyboard.press("Escape")
    shared_page.select_option("#color", index=0)
    shared_page.select_option(f"#view-{ISOMAP_VIEW} [name=drag]", "box")
    shared_page.evaluate(RESET_AXES_JS)


def get_plot(page, view):
    plot = page.locator(f"#view-{view} .plot")
    plot.scroll_into_view_if_needed()
    return plot


def get_bounds(page, view):
    return np.array(page.evaluate(f"scatterViews[{view}].getBounds()"))


def locate_points(page, view):
    """Return the position of every point in the viewport."""
    box = get_plot(page, view).bounding_box()
    offsets = page.evaluate(f"allPoints.map(point => scatterViews[{view}].locatePoint(point))")
    return np.array(offsets) + np.array([box["x"], box["y"]])


def drag_mouse(page, *positions):
    page.mouse.move(*positions[0])
    page.mouse.down()
    for position in positions[1:]:
        page.mouse.move(*position, steps=2)
    page.mouse.up()


def drag_finger(page, start, offset):
    session = page.context.new_cdp_session(page)
    for step, event in enumerate(["touchStart", *["touchMove"] * 8]):
        x, y = start + np.array(offset) * step / 8
        session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": [{"x": x, "y": y}]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def read_tooltip(page):
    texts = page.locator("#tooltip:not([hidden]) :is(dt, dd)").all_text_contents()
    return dict(zip(texts[::2], texts[1::2], strict=True))


def count_class_pixels(png):
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
    return np.array([(pixels == color).all(axis=2).sum() for color in CLASS_COLORS])


def download_file(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path()


def compute_luminance(css_color):
    """Return the relative luminance of WCAG 2."""
    channels = np.array(re.findall(r"\d+", css_color)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def test_class_selection_links_the_views_and_survives_inspecting_a_row(page, embedding):
    assert page.inner_text("h1") == "a&amp;b.csv and 1 more"
    page.get_by_role("button", name=FORMULA).click()
    assert page.inner_text("#selection") == "200 rows selected"
    for view in (ISOMAP_VIEW, INPUT_VIEW):
        first_count, second_count = count_class_pixels(get_plot(page, view).screenshot())
        assert first_count == 0
        assert second_count > 1000
    page.mouse.click(*locate_points(page, ISOMAP_VIEW)[399])
    tooltip = read_tooltip(page)
    assert float(tooltip.pop("coordinate 1 of isomap")) == pytest.approx(embedding[399, 0], 1e-4)
    assert float(tooltip.pop("coordinate 2 of isomap")) == pytest.approx(embedding[399, 1], 1e-4)
    expected = {"row": "399", "label": FORMULA, "file": "c.csv", "row in file": "199"}
    assert tooltip == expected | {"time": TIMES[399]}
    assert page.inner_text("#selection") == "200 rows selected"
    page.keyboard.press("Escape")
    assert page.inner_text("#selection") == ""
    assert page.locator("#injected").count() == 0


@pytest.mark.slow
@pytest.mark.skipif(not FIREFOX, reason="needs firefox-esr on the PATH")
def test_firefox_draws_selects_by_drag_and_inspects_by_hover(comparison, embedding, tmp_path):
    with start_firefox(FIREFOX, tmp_path) as send_command:
        context = send_command("browsingContext.getTree")["contexts"][0]["context"]

        def evaluate_script(expression):
            script = f"(async () => JSON.stringify(await ({expression})))()"
            options = {"target": {"context": context}, "awaitPromise": True}
            result = send_command("script.evaluate", expression=script, **options)
            return json.loads(result["result"]["value"])

        send_command("browsingContext.setViewport", context=context, **LAPTOP)
        url = comparison.as_uri()
        send_command("browsingContext.navigate", context=context, url=url, wait="complete")
        evaluate_script(WAIT_UNTIL_READY_JS)
        screenshot = send_command("browsingContext.captureScreenshot", context=context)
        assert count_class_pixels(base64.b64decode(screenshot["data"])).min() > 2000
        corner = evaluate_script("scatterViews[0].area.getBoundingClientRect()")
        offsets = evaluate_script("allPoints.map(point => scatterViews[0].locatePoint(point))")
        positions = np.array(offsets) + np.array([corner["x"], corner["y"]])
        last = embedding[:, 0].argmax()
        start = positions.min(axis=0) - 3
        end = [np.median(positions[:, 0]), positions[:, 1].max() + 3]
        hover, press, release = (
            {"type": "pointerMove", "x": round(x), "y": round(y)}
            for x, y in (positions[last], start, end)
        )
        down, up = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
        texts = []
        for actions, selector in [([hover], "#tooltip dd"), ([press, down, release, up], "output")]:
            mouse = {"type": "pointer", "id": "mouse", "actions": actions}
            send_command("input.performActions", context=context, actions=[mouse])
            texts.append(evaluate_script(f"document.querySelector('{selector}').textContent"))
    assert texts[0] == str(last)
    assert int(texts[1].split()[0]) == pytest.approx(200, abs=4)


@pytest.mark.slow
def test_hovering_over_a_selected_class_never_gives_a_hidden_row(page):
    page.select_option(f"#view-{PCA_VIEW} [name=axis] >> nth=0", index=2)  # the classes overlap
    page.get_by_role("button", name=MARKUP).click()
    for position in locate_points(page, PCA_VIEW)[:200:10]:
        page.mouse.move(*position)
        assert read_tooltip(page)["label"] == MARKUP
    page.click("#clear")
    assert count_class_pixels(get_plot(page, PCA_VIEW).screenshot()).min() > 1000


@pytest.mark.slow
def test_caption_gives_the_variance_that_the_drawn_axes_explain(page, comparison, embedding):
    geodesics = load(comparison.parent / "isomap.zarr").geodesic_distances(np.arange(400))
    geodesics = geodesics[np.triu_indices(400, 1)]
    menus = page.locator(f"#view-{ISOMAP_VIEW} [name=axis]")
    for axes in [(0, 1), (1, 2), (1, 2, 0)]:
        for index, axis in enumerate(axes):
            menus.nth(index).select_option(label=str(axis + 1))
        expected = np.corrcoef(geodesics, pdist(embedding[:, axes]))[0, 1] ** 2
        actual = re.search(r"[\d.]+(?=%)", page.inner_text(f"#view-{ISOMAP_VIEW} .fit"))[0]
        assert float(actual) == pytest.approx(100 * expected, abs=2.5)


@pytest.mark.slow
def test_timeline_selection_is_saved_as_csv_with_labels_as_text(page, embedding):
    positions = locate_points(page, TIMELINE_VIEW)
    corners = [
        (positions[149:151, 0].mean(), positions[:, 1].min() - 3),
        (positions[249:251, 0].mean(), positions[:, 1].max() + 3),
    ]
    drag_mouse(page, *corners)
    table = pd.read_csv(download_file(page, "#save-csv"))
    assert table["row"].tolist() == list(range(150, 250))
    assert table["label"].tolist() == [MARKUP] * 50 + [f"'{FORMULA}"] * 50
    assert table["source"].tolist() == ["a&amp;b.csv"] * 50 + ["c.csv"] * 50
    assert table["time"].tolist() == TIMES[150:250].tolist()
    np.testing.assert_allclose(table["dim_3 (isomap)"], embedding[150:250, 2], rtol=1e-6)


@pytest.mark.slow
def test_views_zoom_pan_rotate_and_select_by_lasso(page):
    initial = get_bounds(page, ISOMAP_VIEW)
    center = locate_points(page, ISOMAP_VIEW).mean(axis=0)
    page.mouse.move(*center)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -200)
    page.wait_for_function(f"() => scatterViews[0].getBounds()[0][0] > {initial[0, 0]}")
    page.keyboard.up("Control")
    page.select_option(f"#view-{ISOMAP_VIEW} [name=drag]", "pan")
    before = locate_points(page, ISOMAP_VIEW)
    drag_mouse(page, center, center + np.array([40, 20]))
    np.testing.assert_allclose(locate_points(page, ISOMAP_VIEW) - before, [[40, 20]] * 400, atol=2)
    page.click(f"#view-{ISOMAP_VIEW} [name=reset]")
    np.testing.assert_allclose(get_bounds(page, ISOMAP_VIEW), initial, rtol=0.02)

    page.select_option(f"#view-{ISOMAP_VIEW} [name=drag]", "lasso")
    offsets = locate_points(page, ISOMAP_VIEW) - center
    drag_mouse(page, *(center + np.array([[100, 0], [0, 100], [-100, 0], [0, -100]])))
    expected = np.count_nonzero(np.abs(offsets).sum(axis=1) < 100)
    assert int(page.inner_text("#selection").split()[0]) == pytest.approx(expected, abs=3)

    before = locate_points(page, INPUT_VIEW)
    center = before.mean(axis=0)
    drag_mouse(page, center, center + np.array([120 * np.pi, 0]) / 2)  # a quarter turn
    after = locate_points(page, INPUT_VIEW)
    assert abs(np.corrcoef(before[:, 0], BOX[:, 0])[0, 1]) > 0.9
    assert abs(np.corrcoef(after[:, 0], BOX[:, 1])[0, 1]) > 0.85
    page.keyboard.down("Shift")
    drag_mouse(page, after.min(axis=0) - 3, after.max(axis=0) + 3)
    page.keyboard.up("Shift")
    assert page.inner_text("#selection") == "400 rows selected"


@pytest.mark.slow
def test_saved_images_have_the_title_the_legend_and_the_colors(page):
    png = download_file(page, f"#view-{ISOMAP_VIEW} [name=png]").read_bytes()
    assert count_class_pixels(png).min() > 1000

    def save_svg_texts(figure_id):
        root = ElementTree.parse(download_file(page, f"#{figure_id} [name=svg]")).getroot()
        return {element.text for element in root.iterfind(".//{*}text")}

    expected = {"a&amp;b.csv and 1 more: Input", MARKUP, FORMULA, *COLUMN_NAMES}
    assert expected <= save_svg_texts(f"view-{INPUT_VIEW}")
    page.select_option("#color", label=COLUMN_NAMES[0])
    assert COLUMN_NAMES[0] in save_svg_texts(f"view-{ISOMAP_VIEW}")
    assert {"Residual variance", "isomap", "ltsa", "PCA"} <= save_svg_texts("chart-0")


@pytest.mark.slow
def test_every_coloring_has_a_legend_and_the_menu_agrees_after_going_back(page):
    titles = page.locator("#color option").all_inner_texts()
    assert {"label", "file", "time", "outlier score", *COLUMN_NAMES} <= set(titles)
    for title in titles:
        page.select_option("#color", label=title)
        assert page.get_by_role("group", name=f"Legend: {title}").inner_text()
    page.select_option("#color", label="time")
    assert TIMES[0] in page.inner_text("#legend")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[aria-busy=false]")
    title = page.locator("#color option:checked").inner_text()
    assert page.get_attribute("#legend", "aria-label") == f"Legend: {title}"


@pytest.mark.slow
def test_keyboard_inspects_zooms_and_selects_with_visible_focus(page, embedding):
    page.get_by_role("button", name=FORMULA).focus()
    page.keyboard.press("Tab")
    plot = page.get_by_role("application", name="isomap: scatter plot of coordinate 1")
    playwright.expect(plot).to_be_focused()
    playwright.expect(plot).to_have_css("outline-style", "solid")
    rows = []
    for _ in range(4):
        page.keyboard.press("ArrowRight")
        rows.append(int(read_tooltip(page)["row"]))
    assert (np.diff(embedding[rows, 0]) > 0).all()
    for key in ["+", "+", "Enter"]:
        page.keyboard.press(key)
    lower, upper = get_bounds(page, ISOMAP_VIEW).T
    expected = ((embedding[:, :2] > lower) & (embedding[:, :2] < upper)).all(axis=1).sum()
    assert 0 < expected < 400
    assert int(page.inner_text("#selection").split()[0]) == pytest.approx(expected, abs=2)


@pytest.mark.slow
def test_maps_fit_the_first_screen_and_print_with_their_colors(page):
    for view in (ISOMAP_VIEW, LTSA_VIEW):
        box = page.locator(f"#view-{view} .plot").bounding_box()
        assert box["y"] + box["height"] < 700
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert count_class_pixels(page.locator("#view-0 .snapshot").screenshot()).min() > 500
    playwright.expect(page.locator("#legend i").first).to_have_css("print-color-adjust", "exact")
    page.emulate_media(media="screen")
    page.evaluate("dispatchEvent(new Event('afterprint'))")


@pytest.mark.slow
def test_phone_scrolls_by_swipe_inspects_by_tap_and_has_legible_text(phone_page):
    page = phone_page
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#assessment summary").first.tap()
    page.touchscreen.tap(*locate_points(page, ISOMAP_VIEW)[399])
    assert read_tooltip(page)["file"] == "c.csv"
    for color, background, font_size in page.evaluate(LIST_TEXT_STYLES_JS):
        dark, light = sorted(map(compute_luminance, [color, background]))
        assert (light + 0.05) / (dark + 0.05) >= 4.5
        assert font_size >= 13

    page.select_option(f"#view-{LTSA_VIEW} [name=drag]", "box")
    drag_finger(page, locate_points(page, LTSA_VIEW).mean(axis=0), (60, -60))
    playwright.expect(page.locator("#selection")).to_contain_text("rows selected")
    center = locate_points(page, ISOMAP_VIEW).mean(axis=0)
    scroll_y = page.evaluate("scrollY")
    drag_finger(page, center, (0, -150))
    page.wait_for_function(f"() => scrollY > {scroll_y} + 100")


@pytest.mark.slow
def test_notebook_shows_a_sample_with_row_counts_and_thumbnails(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_SAMPLE_ROWS", 100)
    gray_levels = np.random.default_rng(0).permutation(200) + 20
    images = np.zeros((200, 16, 16))
    images[:, :8] = gray_levels[:, None, None]
    images[:, 12:, :4] = 255  # which sets the contrast of a reconstruction
    np.save(tmp_path / "images.npy", images)
    run = str(tmp_path / "run.zarr")
    assert main(["embed", str(tmp_path / "images.npy"), "-o", run, "--pca", "2", "-q"]) == 0
    report = write_report(run, tmp_path / "report.html", labels=["all"] * 200)
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{report._repr_html_()}", "utf-8")
    with open_report(browser, tmp_path / "notebook.html") as page:
        frame = page.frames[-1]
        frame.get_by_role("button", name="all", exact=True).click()
        summary = frame.inner_text("#selection")
        thumbnails = frame.locator("#thumbnails canvas").evaluate_all(
            "all => all.map(c => [c.title, c.getContext('2d').getImageData(8, 3, 1, 1).data[0]])"
        )
    assert re.fullmatch(r"1\d\d points selected, for about 200 rows", summary)
    assert len(thumbnails) > 20
    for title, gray_level in thumbnails:
        assert gray_level == pytest.approx(gray_levels[int(title.split()[1])], abs=5)


@pytest.mark.slow
def test_one_dimensional_embedding_of_one_column_is_drawn(browser, tmp_path):
    estimator = Isomap(n_components=1).fit(BOX[:, :1])
    write_report(estimator, tmp_path / "report.html", labels=np.repeat([0, 1], 200))
    with open_report(browser, tmp_path / "report.html") as page:
        for view in (0, 1):
            assert count_class_pixels(get_plot(page, view).screenshot()).min() > 300

"""Reports as a reader meets them: a local file in Chromium, with no network."""

import os
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import one
from meshes import PEAK, write_surface_study
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from bidsbayes.cli import ppm
from bidsbayes.cli.app import main
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.glm import GlmFit
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.reports.subject import write_subject_report

HOSTILE = "</script><script>document.title='$\\oops$'</script><!--"
CSS = "css selector"


@pytest.fixture(scope="module")
def browser(chromium, chromedriver):
    options = ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic disable-background-networking disable-component-update disable-sync"
    for flag in [*flags.split(), "window-size=1200,900", "host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with Chrome(options, ChromeService(chromedriver)) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


@pytest.fixture(scope="module")
def out(pristine_study, tmp_path_factory):
    """One subject, whose houses have a hostile name, and whose images run from right to left."""
    study = shutil.copytree(pristine_study, tmp_path_factory.mktemp("browser") / "study")
    for path in study.rglob("sub-01*events.tsv"):
        path.write_text(path.read_text().replace("house", HOSTILE))
    for path in study.rglob("sub-01*.nii.gz"):
        image = nib.load(path)
        image.as_reoriented([[0, -1], [1, 1], [2, 1]]).to_filename(path)
    out = study.with_name("out")
    assert main([str(study), str(out), "participant", "--participant-label=01", "--nprocs=1"]) == 0
    return out


class Page:
    def __init__(self, browser, report):
        self.browser = browser
        browser.get(report.as_uri())
        WebDriverWait(browser, 20, 0.05).until(lambda _: self.all(".viewer")[0].is_displayed())

    def all(self, selector):
        return self.browser.find_elements(CSS, selector)

    def __getitem__(self, name):
        return self.browser.find_element(CSS, f'.viewer [name="{name}"]')

    def numbers(self, name):
        return [float(text) for text in re.findall(r"-?\d+\.?\d*", self[name].text.replace(",", ""))]

    @property
    def point(self):
        return [float(self[axis].get_property("value")) for axis in "xyz"]

    def colour_under_crosshair(self, point, low, high):
        """In the axial plane, whose edges are at ``low`` and ``high`` mm."""
        across, up = ((np.array(point) - low) / (high - low))[:2]
        return self.browser.execute_script(
            "const [plane, x, y] = arguments; "
            "return [...plane.getContext('2d').getImageData(x * plane.width, y * plane.height, 1, 1).data]",
            self.all(".planes canvas")[2],
            across,
            1 - up,
        )[:3]


def at(path, point):
    image = nib.load(path)
    return image.dataobj[tuple(np.rint(nib.affines.apply_affine(np.linalg.inv(image.affine), point)).astype(int))]


def test_clicks_on_peaks_and_slices_show_the_saved_values(browser, out):
    page = Page(browser, out / "sub-01.html")
    (fit,) = FitFolder.finished(out)
    grid = load_likelihood(fit.file("likelihood")).grid
    low, high = grid.positions.min(axis=0) - 4, grid.positions.max(axis=0) + 4
    section = page.all('[data-map$="contrast-face"]')[0]
    if not (row := section.find_element(CSS, "tr[data-x]")).is_displayed():
        section.find_element(CSS, "summary").click()
    Select(page["contrast"]).select_by_visible_text(HOSTILE)
    row.click()
    peak = [float(row.get_attribute(f"data-{axis}")) for axis in "xyz"]
    assert page.point == peak and Select(page["contrast"]).first_selected_option.text == "face"
    assert page["sureness"].text.startswith("Activated: P(effect > 0.1%) > 0.9")
    assert page["region"].text == fit.anatomical_labels().at(np.array([peak]))[0][0]
    red, _, blue = page.colour_under_crosshair(peak, low, high)
    assert red > 200 > 100 > blue

    axial = page.all(".planes canvas")[2]
    shares = (np.array([*grid.positions[grid.distances([-20, -50, peak[2]]).argmin()]]) - low) / (high - low)
    offset = axial.size["width"] * (shares[0] - 0.5), axial.size["height"] * (0.5 - shares[1])
    ActionChains(browser, 0).move_to_element_with_offset(axial, *map(round, offset)).click().perform()
    assert page.point == pytest.approx([-20, -50, peak[2]], abs=4)
    before = page.point
    axial.send_keys(Keys.RIGHT, Keys.PAGE_UP)
    assert np.subtract(page.point, before).tolist() == [8, 0, 8]
    effect, variance = (at(fit.contrast_file("face", key), page.point) for key in ("effect", "variance"))
    assert page.numbers("value") == pytest.approx([effect, variance**0.5], abs=0.0051)
    page["x"].send_keys(Keys.CONTROL, "a", Keys.NULL, "31", Keys.ENTER)
    assert page.point[0] == pytest.approx(31, abs=4)
    assert browser.get_log("browser") == []


def test_the_slider_and_the_thresholds_give_the_classes_that_python_does(browser, out):
    page = Page(browser, out / "sub-01.html")
    (fit,) = FitFolder.finished(out)
    maps = GlmFit(load_likelihood(fit.file("likelihood")), "adaptive").contrast("face")

    def counts(*rule):
        return np.bincount(np.ravel(maps.classes(*rule).dataobj), minlength=4)[1:4].tolist()

    Select(page["contrast"]).select_by_visible_text("face")
    assert page.numbers("counts") == counts(0.1, 0.95) and not page["changed"].is_displayed()
    ActionChains(browser, 0).move_to_element(page["probability"]).click().perform()
    (probability,) = page.numbers("chosen")
    assert 0.7 < probability < 0.8 and page["changed"].is_displayed()
    assert page.numbers("counts") == counts(0.1, probability) != counts(0.1, 0.95)
    for threshold in (0.5, 1):
        Select(page["threshold"]).select_by_visible_text(f"{threshold}%")
        assert page.numbers("counts") == counts(threshold, probability) != counts(0.1, probability)


def test_labels_stay_text_and_the_page_allows_no_other_script(browser, out):
    report = out / "sub-01.html"
    assert not re.findall(r'(?:src|href)="(?!data:|#)', report.read_text())
    page = Page(browser, report)
    assert browser.title == "sub-01 · bidsbayes" and len(page.all("script")) == 2
    assert HOSTILE in page.all(".overview")[0].text and HOSTILE in page["contrast"].text
    browser.execute_script("document.body.appendChild(document.createElement('script')).text = 'document.title = 1'")
    assert browser.title != "1" and "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_pictures_and_tables_remain_with_scripts_off(browser, out):
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        browser.get((out / "sub-01.html").as_uri())
        text = browser.find_element(CSS, "body").text
        widths = [image.get_property("naturalWidth") for image in browser.find_elements(CSS, "img")]
        assert not browser.find_element(CSS, ".viewer").is_displayed()
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    assert len(widths) >= 7 and all(widths)
    for part in ("What was found", "With scripts on", "activated", "Convergence", "Penny WD"):
        assert part in text


def test_a_contrast_with_its_own_mask_is_blank_outside_it(browser, out, tmp_path, unrendered):
    out = shutil.copytree(out, tmp_path / "out")
    (fit,) = FitFolder.finished(out)
    grid = load_likelihood(fit.file("likelihood")).grid
    grid.image(grid.positions[:, 0] > 0).to_filename(tmp_path / "right.nii.gz")
    assert ppm.main([str(out), "--contrast=a=face", f"--mask={tmp_path / 'right.nii.gz'}", "--prior=flat"]) == 0
    page = Page(browser, out / "sub-01.html")
    classes = nib.load(fit.contrast_file("a", "classes")).get_fdata()
    assert page.numbers("counts") == [np.sum(classes == kind) for kind in (1, 2, 3)]
    assert page["sureness"].text.startswith("Activated")
    page["x"].send_keys(Keys.CONTROL, "a", Keys.NULL, "-20", Keys.ENTER)
    assert page["value"].text == "Outside the analysis."
    browser.get_log("browser")


def test_results_with_no_ladder_show_their_saved_classes(browser, out, tmp_path, unrendered):
    out = shutil.copytree(out, tmp_path / "out")
    for path in [*out.rglob("*ladder.npz"), *out.rglob("*excerpt.npz"), *out.rglob("*eakTable.tsv")]:
        path.unlink()
    page = Page(browser, write_subject_report(out, "01"))
    Select(page["contrast"]).select_by_visible_text("face")
    classes = nib.load(one(out, "*contrast-face_dseg.nii.gz")).get_fdata()
    assert page.numbers("counts") == [np.sum(classes == kind) for kind in (1, 2, 3)]
    assert not page["probability"].is_enabled() and not page["threshold"].is_enabled()
    browser.get_log("browser")


def test_the_viewer_shows_the_mesh_and_a_click_on_it_reads_a_vertex(browser, tmp_path):
    study, out = write_surface_study(tmp_path / "study", "cifti"), tmp_path / "out"
    assert main([str(study), str(out), "participant", "--nprocs=1", f"--template={study / 'code'}"]) == 0
    page = Page(browser, out / "sub-0.html")
    (fit,) = FitFolder.finished(out)
    grid = fit.domain()
    assert page.point == pytest.approx(PEAK, abs=5)
    assert page["sureness"].text.startswith("Activated")
    (canvas,) = page.all(".cortex canvas")
    browser.execute_script("arguments[0].scrollIntoView()", canvas)
    width, height = canvas.size["width"], canvas.size["height"]
    # The middle of the left hemisphere's lateral view is its leftmost point.
    across = 140 / int(canvas.get_attribute("width")) - 0.5
    ActionChains(browser, 0).move_to_element_with_offset(canvas, round(across * width), -height // 4).click().perform()
    assert page.point == pytest.approx(grid.positions[grid.positions[:, 0].argmin()], abs=6)
    effect = nib.load(fit.contrast_file("face", "effect")).get_fdata()[grid.mask][grid.distances(page.point).argmin()]
    assert page.numbers("value")[0] == pytest.approx(effect, abs=0.0051)
    assert browser.get_log("browser") == []

#!/usr/bin/env python3
"""Opens a page of `gpulab report` in headless Chromium, and checks it as a reader would use it."""

import argparse
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

WIDTHS = {"wide": 1280, "middling": 800, "narrow": 360}

# Anything that sticks out of its figure, unless a box around it scrolls or clips.
STICKING_OUT = """() => [...document.querySelectorAll("figure *, #verdict *")].filter((element) => {
    const [own, frame] = [element, element.closest("figure, #verdict")]
        .map((it) => it.getBoundingClientRect());
    return own.width > 0 && (own.right > frame.right + 1 || own.left < frame.left - 1)
        && !element.parentElement.closest(".scroll, details:not([open]), .names");
}).map((element) => element.outerHTML.slice(0, 200))"""

# Labels of an axis that run into their neighbours.
CROWDED = """() => [...document.querySelectorAll(".ticks.across")].flatMap((axis) => {
    const boxes = [...axis.querySelectorAll("text")].map((label) => label.getBoundingClientRect())
        .filter((box) => box.width > 0);
    return boxes.some((box, i) => i > 0 && box.left < boxes[i - 1].right) ? [axis.textContent] : [];
})"""

DRAWN_AT = "(all) => all.map((it) => it.getBoundingClientRect().width / it.viewBox.baseVal.width)"


def check_text(page: Page, text: str) -> None:
    assert page.title().startswith("gpulab report"), page.title()
    assert text in page.inner_text("main"), f"{text!r} is not on the page"
    expect(page.locator("img, main script")).to_have_count(0)
    expect(page.locator("main > section").first).to_have_id("verdict")
    expect(page.locator("figure:not(:has(figcaption code))")).to_have_count(0)
    expect(page.locator("section:not(#machines) figure:not(:has(.badge))")).to_have_count(0)


def check_width(page: Page, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 900})
    needed = page.evaluate("document.documentElement.scrollWidth")
    assert needed <= width, f"the page needs {needed} pixels of {width}"
    outside = page.evaluate(STICKING_OUT)
    assert not outside, f"at {width} pixels, these stick out of their figures: {outside[:3]}"
    crowded = page.evaluate(CROWDED)
    assert not crowded, f"at {width} pixels, these labels overlap: {crowded[:3]}"


def check_legible(page: Page) -> None:
    """On a phone, the diagram's text keeps its size and the timeline has the figure's width."""
    page.set_viewport_size({"width": 390, "height": 900})
    for scale in page.locator(".diagram:visible").evaluate_all(DRAWN_AT):
        assert scale >= 0.84, f"the diagram is drawn at {scale:.2f} of its size"
    for lanes in page.locator(".lanes:visible").all():
        assert lanes.evaluate("(it) => it.clientWidth") >= 300, "the timeline is squeezed"


def check_legend(page: Page) -> None:
    figure = page.locator("figure:has(.legend)").first
    switch, line = figure.locator(".legend input").first, figure.locator("[data-series='0']").first
    for shown in (False, True):
        switch.set_checked(shown)
        expect(line).to_be_visible(visible=shown)
    page.mouse.move(0, 0)


def check_player(page: Page) -> None:
    player = page.locator(".player")
    story, whole = player.locator(".story"), player.locator(".whole:not(.flying)")
    player.locator("[name=ranks]").select_option("4")
    expect(story).to_contain_text("ring on 4 ranks, step 0 of 6")

    # A step flies one chunk from each rank, and adds it to the neighbour's.
    flown = player.evaluate(
        """(player) => {
            player.querySelector("[name=next]").click();
            const flights = player.getAnimations({ subtree: true });
            const frames = flights.map((flight) => flight.effect.getKeyframes());
            return frames.filter(([from, to]) => from.transform !== to.transform).length;
        }"""
    )
    assert flown == 4, f"{flown} chunks moved"
    expect(story).to_contain_text("step 1 of 6")
    expect(player.locator("[data-inputs='2']:not(.flying)")).to_have_count(4)
    player.get_by_role("button", name="Back").click()
    expect(player.locator("[data-inputs='1']")).to_have_count(16)
    player.get_by_role("slider").fill("3")
    expect(whole).to_have_count(4)

    player.locator("[name=algorithm]").select_option("tree")
    expect(player.locator(".stage svg")).to_have_count(2)
    expect(page.locator("#player code")).to_contain_text("--algo tree --ranks 4")
    player.get_by_role("button", name="Play").click()
    expect(story).to_contain_text("Every rank has the whole sum")
    expect(whole).to_have_count(8)
    expect(player.get_by_role("button", name="Play")).to_be_visible()


def check_focus(page: Page) -> None:
    player = page.locator(".player")
    slider, forward = player.get_by_role("slider"), player.get_by_role("button", name="Next")
    slider.fill(str(int(slider.get_attribute("max") or 0) - 1))
    forward.press("Enter")
    expect(player.locator(".story")).to_contain_text("Every rank has the whole sum")
    expect(forward).to_be_disabled()
    expect(forward).to_be_focused()


def check_coming_back(page: Page) -> None:
    page.locator("[name=algorithm]").select_option("two-shot")
    page.locator("[name=ranks]").select_option("5")
    page.goto("about:blank")
    page.go_back()
    algorithm, ranks = (page.input_value(f"[name={name}]") for name in ("algorithm", "ranks"))
    expect(page.locator(".story")).to_contain_text(f"{algorithm} on {ranks} ranks", timeout=5000)


def check_print(page: Page) -> bytes:
    page.emulate_media(media="print")
    expect(page.locator(".controls")).to_be_hidden()
    expect(page.locator("figure:not(:has(figcaption code:visible))")).to_have_count(0)
    check_width(page, 700)
    return page.pdf(format="A4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--text", default="", help="words that the page must show")
    parser.add_argument("--screenshots", type=Path, help="a folder for pictures and a PDF")
    args = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    address = args.page.resolve().as_uri()
    errors: list[str] = []
    requests: list[str] = []
    expect.set_options(timeout=60_000)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.set_default_timeout(120_000)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        check_text(page, args.text)
        check_legend(page)
        check_player(page)
        check_focus(page)
        check_coming_back(page)
        check_legible(page)
        for name, width in WIDTHS.items():
            check_width(page, width)
            if args.screenshots:
                page.screenshot(path=args.screenshots / f"{name}.png", full_page=True)
        pdf = check_print(page)
        if args.screenshots:
            (args.screenshots / "print.pdf").write_bytes(pdf)
    assert not errors, errors
    assert set(requests) == {address}, requests


if __name__ == "__main__":
    main()

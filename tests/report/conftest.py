import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask for no other file as it loads, and must never log or throw anything."""
    pages, complaints = [], []

    def opened(path, width=1366, at="", **options):
        page, asked = browser.new_page(viewport={"width": width, "height": 768}, **options), []
        pages.append(page)
        page.on("request", lambda request: asked.append(request.url.partition("#")[0]))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(path.as_uri() + at)
        assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
        return page

    yield opened
    for page in pages:
        page.context.close()
    assert not complaints

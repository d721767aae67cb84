import pytest

from tests.review import browsers


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture(params=list(browsers.SCREENS))
def user(request, chromium, tmp_path):
    """A test fails if the page's script does, or if the page ends up wider than the screen."""
    screen, faults = browsers.SCREENS[request.param], []
    with chromium.new_context(**screen) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield browsers.Reviewer(page, screen.get("has_touch", False), tmp_path)
        assert faults == []
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["viewport"]["width"]

from tests.e2e.page.chromium import browser, visit  # noqa: F401

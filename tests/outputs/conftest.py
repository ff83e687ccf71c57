from tests.report.conftest import browser, in_empty_folder

__all__ = ["browser", "in_empty_folder"]

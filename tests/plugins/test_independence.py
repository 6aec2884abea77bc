"""A plugin's cache key covers only its own package, so it may not import another plugin."""

import re
from pathlib import Path

PLUGINS_DIRECTORY = Path(__file__).parents[2] / "plugins"


def test_no_built_in_plugin_imports_another():
    imports = {
        (path.relative_to(PLUGINS_DIRECTORY).parts[1], name)
        for path in PLUGINS_DIRECTORY.glob("*/cfbench_*/**/*.py")
        for name in re.findall(r"^\s*(?:from|import) (cfbench_\w+)", path.read_text("utf-8"), re.MULTILINE)
    }
    assert imports
    assert {(package, name) for package, name in imports if package != name} == set()

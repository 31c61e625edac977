"""Build hook that makes an editable install of a package that is the repository root."""

import shutil
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinkPackage(BuildHookInterface):
    """Fills `.editable/abele` with links, as the checkout's own folder may have any name.

    The `renamed` folders take their names in the package, there and in a wheel.
    """

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        renamed = self.config["renamed"]
        if version != "editable":
            build_data["force_include"].update(renamed)
            return
        package = Path(self.root, ".editable", "abele")
        shutil.rmtree(package, ignore_errors=True)
        package.mkdir(parents=True)
        for folder in [*self.build_config.target_config["only-include"], *renamed]:
            (package / renamed.get(folder, folder)).symlink_to(Path("..", "..", folder))

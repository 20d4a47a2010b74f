"""The `[plugins.secrets]` table."""

import re

from pydantic import Field

from harness_host import Options


class Settings(Options):
    """The table `[plugins.secrets]`."""

    patterns: list[re.Pattern[str]] = Field(
        default=[], description="Regexes for more kinds of credential. Group 1, if there is one, is the secret."
    )
    ignore: list[re.Pattern[str]] = Field(default=[], description="Regexes for values that are no secrets.")
    pass_to: list[str] = Field(default=[], description="Tools (globs) that get the real value for a placeholder.")
    max_bytes: int = Field(
        default=200_000_000, ge=1, description="The most that is read of the files that commands changed."
    )

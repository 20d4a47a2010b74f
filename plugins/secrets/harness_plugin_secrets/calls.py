"""Which placeholders in a call are given their real values back."""

from fnmatch import fnmatchcase
from typing import Any

from harness_host import Key, Session, in_thread, to_json
from harness_plugin_secrets.detector import PLACEHOLDER
from harness_plugin_secrets.settings import Settings
from harness_plugin_secrets.vault import Vault, restored, text_of

_HELD = Key[dict[str, dict[str, str | None]]]("secrets.held")  # by call, the secrets that its file held


async def real_arguments(session: Session, settings: Settings, name: str, given: dict[str, Any]) -> dict[str, Any]:
    """A secret may go back into the file that holds it, so that an edit does not corrupt that file.

    It goes elsewhere only on the user's word: in a pipeline, which the user wrote, or to a tool in `pass_to`.
    """
    if not (PLACEHOLDER.search(to_json(given)) and (tool := session.tools.get(name))):
        return given
    vault = Vault.of(session, settings)
    only_writes = "write" in tool.declared_effects and tool.declared_effects <= {"read", "write"}
    if any(fnmatchcase(name, each) for each in settings.pass_to) or not (only_writes or session.has_model):
        return dict(restored(given, vault.values))
    if not (only_writes and "files" in tool.needs and "path" in given):
        return given
    held = await in_thread(lambda: vault.held_in(text_of(session, given["path"])))
    # Remembered for the call: if it is repeated after it has removed the secret, it must be the same call.
    held = session.local.setdefault(_HELD, {}).setdefault(session.call.id, held)
    return {**restored(given, held), "path": given["path"]}

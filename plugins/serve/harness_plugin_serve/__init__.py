"""An AG-UI endpoint, and a web console for sessions and approvals. `ag_ui_app` makes the endpoint alone."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness_plugin_serve.apps import ag_ui_app as ag_ui_app
else:

    def __getattr__(name):
        # Lazy, because every run imports this module.
        if name != "ag_ui_app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from harness_plugin_serve.apps import ag_ui_app

        return ag_ui_app

"""Writes a session as one HTML page: `harness show SESSION --html FILE`.

It has no hooks, so a run pays nothing for it. The page is made by `harness_plugin_report.page.export`.
"""

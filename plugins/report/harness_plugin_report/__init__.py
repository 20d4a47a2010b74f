"""Writes a session as one HTML page or as a Markdown summary: `harness show SESSION --html FILE`, or `--markdown`.

It has no hooks, so a run pays nothing for it. Each form is made by the `export` of `page` or `summary`.
"""

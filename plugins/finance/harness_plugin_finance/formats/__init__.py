"""One module for each kind of file. Each gives grids of cells, and imports its library only when it is used."""

MARKDOWN_RULE = r"(?m)^[ \t>]*(?:\|[ \t]*:?-+:?[ \t]*\||:?-+:?[ \t]*\|[ \t]*:?-)"  # the line under a table's headings

"""One module for each kind of file. Each gives grids of cells, and imports its library only when it is used."""

"""The code that runs between the host and a command, in a Python without site-packages.

Every command waits for these modules to load, so they import little: not even pathlib.
"""

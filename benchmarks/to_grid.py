"""Our assets from files to `aligned_grid`, with no analysis and no run history. `HOME PATH`."""

import sys

from telemetry_assets_tests import support

if __name__ == "__main__":
    home, path = sys.argv[1:]
    support.load(path, home=home)

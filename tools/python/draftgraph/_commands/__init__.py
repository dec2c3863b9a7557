"""The work behind generate, inspect, compress and convert. `_cli` has their flags."""

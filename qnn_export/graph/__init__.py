"""The graph that every stage works on: FX nodes of ATen operators, with static shapes."""

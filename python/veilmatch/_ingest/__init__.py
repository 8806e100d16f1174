"""From sources to labelled rows. Input passes `intake`, `naming`, `labelling` and `screening`."""

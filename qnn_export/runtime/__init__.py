"""Run a bundle: one generation loop over the simulation, the emulator or a phone."""

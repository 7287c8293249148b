"""The simulated robots: model, actuators, sensors, domain randomization and rendering."""

"""From a grid of settings to tiles on every core, device and host."""

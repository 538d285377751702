"""What learners, environments and the engine agree on."""

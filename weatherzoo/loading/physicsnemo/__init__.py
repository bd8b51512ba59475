"""PhysicsNeMo's checkpoints."""

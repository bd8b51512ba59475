"""Strong-constraint 4D-Var through any differentiable model."""

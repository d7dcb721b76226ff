"""Lipschitz bounds as differentiable functions of tensors, on any device."""

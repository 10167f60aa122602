"""Linear models: a hyperplane, any objective, and any optimizer that can minimize it."""

"""scikit-learn estimators. Each joins a representation, an objective and an optimizer."""

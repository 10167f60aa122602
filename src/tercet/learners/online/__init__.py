"""Learning from one row at a time. Only the estimators here import scikit-learn."""

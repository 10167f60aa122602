"""A trained model at work: served, exported and monitored."""

"""Lists of if-then rules, learned by sequential covering."""

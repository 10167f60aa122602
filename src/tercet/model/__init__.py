"""The trained model: what it reads, its blend of learners, and how it decides and explains."""

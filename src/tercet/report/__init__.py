"""The report of a run: its facts as JSON, their meaning in words, and one HTML page."""

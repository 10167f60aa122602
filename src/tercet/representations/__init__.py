"""What a fitted model is: frozen records of arrays that score rows."""

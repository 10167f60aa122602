"""What every layer stands on: kernels, threads, deadlines, errors and the model file."""

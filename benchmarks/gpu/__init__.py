"""GPU checks and timings beside Hugging Face's Trainer. Run `python -m benchmarks.gpu`."""

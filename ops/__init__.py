"""A run's folder, here or on S3, the pods that train it, and safe writes and retries. No torch, no Ray."""

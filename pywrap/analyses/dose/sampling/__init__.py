"""The Stan jobs of dose-response models, their tuning, and a faster sampler for small ones."""

"""The registry of analyses, the example tables, and the loading of saved fits."""

"""The path from a call to a result: sampling, the result classes, and `by=`."""

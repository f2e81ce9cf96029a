"""Lists, dicts and sets whose contents or lengths depend on the data."""

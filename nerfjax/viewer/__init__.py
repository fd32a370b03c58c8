"""A viewer in the browser, for frames that our own renderers draw."""

"""The built-in converters, one file per upstream architecture, and the code that they share."""

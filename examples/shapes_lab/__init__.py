"""An example of extending Seedbed from a package of your own."""

"""Images with boxes and masks. A record has `image` and `objects`."""

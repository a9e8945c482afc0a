"""Classification of video, which is that of images with clips in their place."""

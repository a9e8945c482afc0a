"""YOLOv4 (Bochkovskiy et al., 2020). Its boxes are (x, y, w, h), as fractions of the image."""

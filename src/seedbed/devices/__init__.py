"""The machines that a run uses: their processes, their mesh of devices and their memory."""

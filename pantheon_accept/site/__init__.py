"""The site file and the hardware catalogue."""

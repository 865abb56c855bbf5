"""The numbers that plots and the what-if panel draw: samples of rows, curves, smoothers and lookup tables."""

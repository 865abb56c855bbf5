"""The HTML report. The package is not called `report`, because importing it would hide the function `lw.report`."""
